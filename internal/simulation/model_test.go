package simulation

import (
	"math"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/step"
)

const (
	lanes         = 4
	lastStep      = 12
	validateEvery = 3
)

// The model is a tensor of three blocks, and a table on two shards.
var layout = [...]struct {
	parameter string
	shard     int
}{{"w", 3}, {"w", 30}, {"w", 60}, {"t", 17}, {"t", 45}}

const units = len(layout)

// contents is a unit's. Each step scrambles it, so no wrong input can cancel out.
type contents struct {
	version, value uint64
	counter        uint64 // stands for rows' bookkeeping, which no pull shows
}

func (c *contents) take(sum float32) {
	c.version, c.counter = c.version+1, c.counter+1
	c.value = kernel.Mix64(c.value + c.counter<<32 + uint64(math.Float32bits(sum)))
}

func hash(values [units]uint64) (h uint64) {
	for _, v := range values {
		h = kernel.Mix64(h + v)
	}
	return h
}

// gradient adds up some lanes along the tree. Their sizes differ, so that another order would show.
func gradient(values [units]uint64, tuning uint64, unit int, l step.Lanes) float32 {
	if half := l.First + l.Len()/2; l.Len() > 1 {
		return gradient(values, tuning, unit, step.Lanes{First: l.First, End: half}) + gradient(values, tuning, unit, step.Lanes{First: half, End: l.End})
	}
	values[units-1] = 0 // as a table's share in which the batch has no row
	h := kernel.Mix64(hash(values) + tuning + uint64(unit*lanes+l.First))
	return float32(h>>40) / float32(1+h&1023)
}

// reference is the plain run in one process. Validation steers the steps that follow it.
func reference() uint64 {
	var model [units]contents
	var values [units]uint64
	var tuning uint64
	for s := 1; s <= lastStep; s++ {
		for u := range model {
			model[u].take(gradient(values, tuning, u, step.Lanes{End: lanes}))
		}
		for u := range model {
			values[u] = model[u].value
		}
		if s%validateEvery == 0 {
			tuning = kernel.Mix64(tuning + hash(values))
		}
	}
	return tuning
}
