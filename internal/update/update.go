// Package update carries out what an optim.Config describes, on flat runs of
// values and state. It does not know whether they come from a tensor or from
// the rows of a table, which is why the two agree to the bit.
package update

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/optim"
)

// MaxSlots is the most state arrays that a rule has.
const MaxSlots = 3

// A Slot is one array of a rule's state.
type Slot struct {
	Name    string // PyTorch's, where it has one
	PerRow  bool   // one number for each row, not for each value
	Initial float32
}

// Width returns how many numbers the slot has for a row of dim values.
func (s Slot) Width(dim int) int {
	if s.PerRow {
		return 1
	}
	return dim
}

// A Span is some consecutive values with their state, slot by slot. It is made
// of whole rows if the rule needs them.
type Span struct {
	Values []float32
	State  [MaxSlots][]float32
}

// A Tick is all that a rule needs to know about one step.
type Tick struct {
	rate   float32 // with the rule's own corrections
	shrink float32 // what decoupled decay leaves of a value
	unbias float32 // Adam's correction of the root mean square
	first  bool
}

// A Rule updates rows of one width. It is safe for concurrent use.
type Rule struct {
	config  optim.Config
	dim     int
	slots   []Slot
	formula formula
}

// New returns the rule that a resolved config describes.
func New(c optim.Config, dim int) *Rule {
	r := &Rule{config: c, dim: dim}
	if !c.Frozen {
		r.slots, r.formula = formulaOf(c, dim)
	}
	return r
}

// Slots lists the rule's state.
func (r *Rule) Slots() []Slot { return r.slots }

// NeedsRows reports whether a span must consist of whole rows.
func (r *Rule) NeedsRows() bool {
	return r.config.Rule == optim.RowwiseAdagrad || r.config.ClipRowNorm > 0 || r.NeedsCounts()
}

// NeedsCounts reports whether the rule reads how often each row occurred.
func (r *Rule) NeedsCounts() bool { return r.config.L2PerOccurrence > 0 }

// Tick describes a step whose scheduled rate is multiplied by scale.
func (r *Rule) Tick(step uint64, scale float64) Tick {
	c := &r.config
	rate := float64(c.Rate(step) * scale)
	t := Tick{shrink: float32(1 - float64(rate*c.Decay)), first: step == 0}
	if c.LRDecay != nil {
		rate /= 1 + float64(float64(step)**c.LRDecay)
	}
	if c.Betas != nil {
		rate /= 1 - kernel.Pow64(c.Betas[0], float64(step+1))
		t.unbias = 1 / kernel.Sqrt(float32(1-kernel.Pow64(c.Betas[1], float64(step+1))))
	}
	t.rate = float32(rate)
	return t
}

// Apply takes one step on s. grad is the sum of the pushed gradients, to be
// divided by divisor; counts has an entry for each row, or is nil. Apply
// overwrites scratch, which is as long as grad and may be grad itself.
func (r *Rule) Apply(t Tick, s *Span, grad, counts []float32, divisor float32, scratch []float32) {
	c, w := &r.config, s.Values
	scratch = scratch[:len(w)]
	if r.NeedsCounts() && counts != nil {
		copy(scratch, grad) // free if they are the same
		grad = scratch
		r.penalizeOccurrences(grad, w, counts)
	}
	if divisor != 1 {
		kernel.Divide(scratch, grad, divisor)
		grad = scratch
	}
	if c.ClipValue > 0 {
		kernel.Clip(scratch, grad, float32(c.ClipValue))
		grad = scratch
	}
	if c.ClipRowNorm > 0 {
		r.clipRows(scratch, grad)
		grad = scratch
	}
	if (c.L1 > 0 || c.L2 > 0) && c.Rule != optim.FTRL {
		kernel.Penalize(scratch, grad, w, float32(c.L1), float32(c.L2))
		grad = scratch
	}
	if t.shrink != 1 {
		kernel.Scale(w, w, t.shrink)
	}
	r.formula(t, s, grad, scratch)
}

func (r *Rule) penalizeOccurrences(grad, w, counts []float32) {
	var buf [64]float32
	for at := 0; at < len(counts); at += len(buf) {
		scales := buf[:min(len(buf), len(counts)-at)]
		kernel.Scale(scales, counts[at:], float32(r.config.L2PerOccurrence))
		kernel.AddRowsScaled(grad[at*r.dim:], w[at*r.dim:], scales, r.dim)
	}
}

func (r *Rule) clipRows(dst, grad []float32) {
	limit := float32(r.config.ClipRowNorm)
	for at := 0; at < len(dst); at += r.dim {
		d, g := dst[at:][:r.dim], grad[at:][:r.dim]
		// The gradients that most need clipping are those whose squares
		// overflow, so measure those in units of their largest element.
		const safe = 0x1p48
		unit := float32(1)
		if peak := kernel.Peak(g); peak > safe {
			kernel.Divide(d, g, peak)
			g, unit = d, peak
		}
		norm := kernel.Sqrt(kernel.Dot(g, g))
		kernel.Scale(d, g, min(unit, limit/(norm+1e-6))) // 1e-6 as in PyTorch
	}
}
