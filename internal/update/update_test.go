package update_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
	"github.com/gradmesh/gradmesh/optim"
)

// stepped returns one row after one step of a rule that has no state.
func stepped[T param.Number](t *testing.T, c optim.Config, values, pushed []T, count, divisor float32) []T {
	t.Helper()
	c, err := c.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	r, s, lent := update.New[T](c, len(values), len(values)), update.Span[T]{Values: slices.Clone(values)}, slices.Clone(pushed)
	var tick update.Tick
	r.TickAt(&tick, 0, param.Rate{})
	r.Apply(tick, &s, lent, []float32{count}, divisor, make([]T, len(values)))
	if !slices.Equal(lent, pushed) || len(r.Slots()) > 0 {
		t.Errorf("%s: the push became %v, and the state is %v", c.Rule, lent, r.Slots())
	}
	return s.Values
}

// wantCombined tries the rules that do not learn. Nine values fill a vector
// register and leave a tail.
func wantCombined[T param.Number](t *testing.T, value, pushed T, divisor float32, sum, added T) {
	t.Helper()
	nine := func(v T) []T { return slices.Repeat([]T{v}, 9) }
	for rule, want := range map[optim.Rule]T{optim.Sum: sum, optim.Add: added, optim.Assign: pushed, "": value} {
		got := stepped(t, optim.Config{Rule: rule, Frozen: rule == ""}, nine(value), nine(pushed), 1, divisor)
		if !slices.Equal(got, nine(want)) {
			t.Errorf("rule %q on %T: got %v, want %v", rule, want, got, want)
		}
	}
}

func TestIntegersCombineExactlyAndWrap(t *testing.T) {
	wantCombined[int32](t, math.MaxInt32, 2, 1, 2, math.MinInt32+1)
	wantCombined[uint32](t, math.MaxUint32, 2, 1, 2, 1)
	wantCombined[int64](t, math.MinInt64, -(1<<53 + 1), 1, -(1<<53 + 1), 1<<63-1<<53-1)
	wantCombined[uint64](t, 3, math.MaxUint64, 1, math.MaxUint64, 2)
}

func TestMeansAreSummedAndAddedButNotAssigned(t *testing.T) {
	wantCombined[float32](t, 5, 6, 1, 6, 11)
	wantCombined[float32](t, 5, 6, 4, 1.5, 6.5)
	wantCombined[float64](t, 1, 0x3p-50, 3, 0x1p-50, 1+0x1p-50)
}

func TestFloat64PenalizesOccurrencesBeforeTheMean(t *testing.T) {
	c := optim.Config{Rule: optim.SGD, LR: new(0.1), L2PerOccurrence: 0.7}
	const want = 0.3 - 0.1*(0.9+0.7*5*0.3)/7
	if got := stepped(t, c, []float64{0.3}, []float64{0.9}, 5, 7); !(math.Abs(got[0]-want) < 1e-15) {
		t.Errorf("got %v, want %v", got[0], want)
	}
}

func TestFloat64ClipsRowsWhoseSquaresOverflow(t *testing.T) {
	c := optim.Config{Rule: optim.SGD, LR: new(1.0), ClipRowNorm: 10}
	got := stepped(t, c, []float64{0, 0}, []float64{3e300, -4e300}, 1, 1)
	if !(math.Hypot(got[0]+6, got[1]-8) < 1e-4) {
		t.Errorf("got %v, want [-6 8]", got)
	}
}
