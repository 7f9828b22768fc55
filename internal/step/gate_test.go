package step

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
)

// A story pushes named partials to a gate of eight lanes.
type story struct {
	*testing.T
	gate     *Gate[string]
	released []string
}

func newStory(t *testing.T) *story {
	s := &story{T: t}
	s.gate = NewGate(Lanes{End: 8}, 0, func(name string) { s.released = append(s.released, name) })
	return s
}

// push plays one partial, and requires "held", "dropped" or the step's sum.
func (s *story) push(name string, first, lanes int, want string) {
	s.Helper()
	p := Partial{Step: s.gate.Version(), FirstLane: first, Lanes: lanes}
	verdict, err := s.gate.Judge(p)
	got := "dropped"
	switch verdict {
	case Hold:
		s.gate.Hold(p, name)
		got = "held"
	case Close:
		tree := s.gate.Tree(p, name)
		var sums []string
		for _, leaf := range tree.Leaves {
			sums = append(sums, leaf.Load)
		}
		for _, m := range tree.Merges {
			sums[m.From] = "(" + sums[m.From] + "+" + sums[m.Middle] + ")"
		}
		got = sums[0]
		s.gate.Advance()
	}
	if err != nil || got != want {
		s.Fatalf("%s: got %s, want %s (error %v)", name, got, want, err)
	}
}

func TestSumFollowsLanesNotArrival(t *testing.T) {
	s := newStory(t)
	s.push("e", 6, 2, "held")
	s.push("c", 3, 1, "held")
	s.push("a", 0, 2, "held")
	s.push("d", 4, 2, "held")
	s.push("b", 2, 1, "((a+(b+c))+(d+e))")
	s.push("whole", 0, 8, "whole")
	if v := s.gate.Version(); v != 2 {
		t.Errorf("version is %d after two steps", v)
	}
}

func TestPartialReplacesThoseItContains(t *testing.T) {
	s := newStory(t)
	s.push("a", 0, 1, "held")
	s.push("b", 2, 2, "held")
	s.push("c", 0, 4, "held")
	s.push("late", 1, 1, "dropped")
	s.push("again", 0, 4, "held")
	s.push("d", 5, 1, "held")
	s.push("e", 4, 4, "(again+e)")
	if want := []string{"a", "b", "c", "again", "d"}; !slices.Equal(s.released, want) {
		t.Errorf("released %v, want %v", s.released, want)
	}
}

func TestWeightsAreAddedAlongTheTree(t *testing.T) {
	g := NewGate(Lanes{End: 4}, 0, func(int) {})
	for lane, weight := range []float32{1 << 24, 0, 1} {
		g.Hold(Partial{FirstLane: lane, Lanes: 1, Weight: weight}, 0)
	}
	// From left to right, each 1 would be rounded away.
	if got := g.Tree(Partial{FirstLane: 3, Lanes: 1, Weight: 1}, 0).Weight; got != 1<<24+2 {
		t.Errorf("total weight is %v", got)
	}
}

func TestIllegalPartialsAreRefused(t *testing.T) {
	g := NewGate(Lanes{End: 8}, 5, func(int) {})
	g.Hold(Partial{Step: 5, FirstLane: 7, Lanes: 1}, 0)
	for p, want := range map[Partial]error{
		{Step: 5, Lanes: 0}:                                         param.ErrInvalid,
		{Step: 5, Lanes: 3}:                                         param.ErrInvalid,
		{Step: 5, Lanes: 16}:                                        param.ErrInvalid,
		{Step: 5, Lanes: 2, FirstLane: 1}:                           param.ErrInvalid,
		{Step: 5, Lanes: 2, FirstLane: 8}:                           param.ErrInvalid,
		{Step: 5, Lanes: 2, FirstLane: -2}:                          param.ErrInvalid,
		{Step: 4, Lanes: 1}:                                         param.ErrStep,
		{Step: 6, Lanes: 1}:                                         param.ErrStep,
		{Step: 5, Lanes: 1, Weight: -1}:                             param.ErrInvalid,
		{Step: 5, Lanes: 1, Weight: float32(math.Inf(1))}:           param.ErrNonFinite,
		{Step: 5, Lanes: 1, Rate: param.NewRate(math.NaN(), false)}: param.ErrInvalid,
		{Step: 5, Lanes: 1, Rate: param.NewRate(0.5, false)}:        param.ErrConflict,
		{Step: 5, Lanes: 1, Rate: param.NewRate(1, false)}:          nil,
	} {
		if _, err := g.Judge(p); !errors.Is(err, want) {
			t.Errorf("%+v: got error %v, want %v", p, err, want)
		}
	}
}
