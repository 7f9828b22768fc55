// Package update carries out what an optim.Config describes, on flat runs of
// values and state. It does not know whether they come from a tensor or from
// the rows of a table, which is why the two agree to the bit.
package update

import (
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/formula"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// MaxSlots is the most state arrays that a rule has.
const MaxSlots = formula.MaxState

// A Slot is one array of a rule's state.
type Slot struct {
	Name    string // PyTorch's, where it has one
	PerRow  bool   // one number for each row, not for each value
	Initial float64
}

// Width returns how many numbers the slot has for a row of dim values.
func (s Slot) Width(dim int) int {
	if s.PerRow {
		return 1
	}
	return dim
}

// A Span is some consecutive values with their state, slot by slot. It is made
// of whole rows if param.Spec.NeedsRows says so.
type Span[T param.Number] struct {
	Values []T
	State  [MaxSlots][]T

	lent [MaxSlots][]T // State, as a user's code gets it
}

// A Tick is all that a rule needs to know about one step. It suits rules of the
// type that made it.
type Tick struct {
	moment
	given   float64   // the rate from which, with the step, all the rest follows
	scalars []float64 // of a formula
}

type moment struct {
	step   uint64  // from 0
	rate   float64 // with the rule's own corrections
	shrink float64 // what decoupled decay leaves of a value
	unbias float64 // Adam's correction of the root mean square
}

// A Rule updates rows of one width and type, and computes in that type. It is
// safe for concurrent use.
type Rule[T param.Number] struct {
	config optim.Config
	slots  []Slot
	apply  applier[T]

	// For users' rules.
	scalars func(room []float64, step uint64, rate float64) []float64
	missing error
	fault   atomic.Pointer[error]
}

// An applier is Rule.Apply for one kind of rule.
type applier[T param.Number] func(t Tick, s *Span[T], grad []T, counts []float32, divisor float32, scratch []T)

// New returns the rule that a resolved config describes. For integers it must
// be frozen, or one that does not learn. ruleDim is param.Spec.RuleDim.
func New[T param.Number](c optim.Config, dim, ruleDim int) *Rule[T] {
	r := &Rule[T]{config: c, slots: SlotsOf(c)}
	switch {
	case c.Frozen:
		r.apply = func(Tick, *Span[T], []T, []float32, float32, []T) {}
	case !c.Rule.Learns():
		r.apply = combiner[T](c.Rule)
	default:
		switch r := any(r).(type) {
		case *Rule[float32]:
			r.apply = newLearner(r, dim, ruleDim).apply
		case *Rule[float64]:
			r.apply = newLearner(r, dim, ruleDim).apply
		default:
			panic("update: integers cannot take rule " + c.Rule)
		}
	}
	return r
}

// SlotsOf lists the state of the rule that a resolved config describes.
func SlotsOf(c optim.Config) (slots []Slot) {
	switch {
	case c.Frozen || !c.Rule.Learns():
	case c.Traits == nil:
		slots, _ = builtIn[float32](c, 1)
	default:
		for _, s := range c.Traits.State {
			slots = append(slots, Slot(s))
		}
	}
	return slots
}

// Slots lists the rule's state.
func (r *Rule[T]) Slots() []Slot { return r.slots }

// NeedsCounts reports whether the rule reads how often each row occurred.
func (r *Rule[T]) NeedsCounts() bool { return r.config.L2PerOccurrence > 0 }

// TickAt makes t describe a step, at the rate that its push gives. It reuses t's memory.
func (r *Rule[T]) TickAt(t *Tick, step uint64, given param.Rate) {
	c := &r.config
	rate := given.Given(c.Rate(step))
	t.moment, t.given = moment{step: step, shrink: 1 - float64(rate*c.Decay)}, rate
	if r.scalars != nil {
		t.scalars = r.scalars(t.scalars, step+1, rate)
	}
	if c.LRDecay != nil {
		rate /= 1 + float64(float64(step)**c.LRDecay)
	}
	if c.Betas != nil {
		rate /= 1 - kernel.Pow64(c.Betas[0], float64(step+1))
		square := 1 - kernel.Pow64(c.Betas[1], float64(step+1))
		if param.TypeOf[T]() == param.Float32 {
			t.unbias = float64(1 / kernel.Sqrt(float32(square)))
		} else {
			t.unbias = 1 / kernel.Sqrt(square)
		}
	}
	t.rate = rate
}

// Apply takes one step on s. grad is the sum of the pushed gradients, to be
// divided by divisor; counts has an entry for each row, or is nil. Apply
// overwrites scratch, which is as long as grad and may be grad itself.
func (r *Rule[T]) Apply(t Tick, s *Span[T], grad []T, counts []float32, divisor float32, scratch []T) {
	r.apply(t, s, grad, counts, divisor, scratch)
}
