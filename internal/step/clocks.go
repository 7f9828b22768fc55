package step

import (
	"math"
	"slices"
)

// Clocks count each worker's pushes to one block or table. Under sync they say
// when a step closes; under bounded staleness, who must wait.
type Clocks struct {
	pushes []uint64
	open   uint64 // under sync, the steps that have been taken or have failed
}

// gone is the clock of a worker that has left: ahead of every step.
const gone = math.MaxUint64

// NewClocks returns the clocks of workers that have not pushed yet.
func NewClocks(workers int) Clocks { return Clocks{pushes: make([]uint64, workers)} }

// Tick counts a worker's push.
func (c *Clocks) Tick(rank int) {
	if c.pushes[rank] != gone {
		c.pushes[rank]++
	}
}

// Leave makes sure that nobody waits for a worker again.
func (c *Clocks) Leave(rank int) { c.pushes[rank] = gone }

// Advance ends the open step, whether it was taken or failed.
func (c *Clocks) Advance() { c.open++ }

// Late reports whether a worker's next push is for a step that failed without it.
func (c *Clocks) Late(rank int) bool { return c.pushes[rank] < c.open }

// Missing reports whether the open step waits for a worker.
func (c *Clocks) Missing(rank int) bool { return c.pushes[rank] <= c.open }

// FirstMissing returns the lowest rank, from the given one on, that the open
// step waits for; or the number of workers.
func (c *Clocks) FirstMissing(from int) int {
	for from < len(c.pushes) && !c.Missing(from) {
		from++
	}
	return from
}

// Settled returns the widest stretch of a step's lanes, around those of a
// worker that has pushed, to which nothing more can come.
func (c *Clocks) Settled(rank, lanes int) Lanes {
	first := rank
	for first > 0 && !c.Missing(first-1) {
		first--
	}
	return Lanes{Deal(lanes, len(c.pushes), first).First, Deal(lanes, len(c.pushes), c.FirstMissing(rank)-1).End}
}

// Slowest returns the fewest pushes of any worker that has not left.
func (c *Clocks) Slowest() uint64 { return slices.Min(c.pushes) }

// Lead returns by how many steps a worker is ahead of the given count. One that
// has left is ahead of nobody.
func (c *Clocks) Lead(rank int, of uint64) uint64 {
	if c.pushes[rank] == gone {
		return 0
	}
	return c.pushes[rank] - min(of, c.pushes[rank])
}

// Pushes returns a worker's count.
func (c *Clocks) Pushes(rank int) uint64 { return c.pushes[rank] }
