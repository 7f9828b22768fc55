package gradmesh_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// big values make a tensor of several blocks, whatever its type.
const big = 70_001

func series[T gradmesh.Number](f func(i T) T) []T {
	x := make([]T, big)
	for i := range x {
		x[i] = f(T(i))
	}
	return x
}

func testPlainRules[T gradmesh.Number](t *testing.T, c *gradmesh.Client, name string) {
	first, low, high := series(func(T) T { return 7 }), series(func(i T) T { return i }), series(func(i T) T { return 2*i + 1 })
	for rule, want := range map[optim.Rule][]T{
		optim.Sum:    series(func(i T) T { return 3*i + 1 }),
		optim.Add:    series(func(i T) T { return 3*i + 8 }),
		optim.Assign: high,
	} {
		what := name + "/" + string(rule)
		w := must(gradmesh.DeclareTensor(ctx, c, what, gradmesh.TensorSpecOf[T]{Shape: []int{big}, Values: first, Optimizer: optim.Config{Rule: rule}}))
		check(t, w.PushPartial(ctx, lane(1, 1), high, nil))
		wantSame(t, what+" at first", values(w), first)
		check(t, w.PushPartial(ctx, lane(0, 1), low, nil))
		wantSame(t, what, values(must(gradmesh.FindTensor[T](ctx, c, what))), want)

		check(t, w.Set(ctx, low))
		wantSame(t, what+" once set", values(w), low)
		if want = high; rule == optim.Add {
			want = series(func(i T) T { return 3*i + 1 })
		}
		inPlace := slices.Clone(high)
		check(t, w.PushPull(ctx, inPlace, inPlace))
		wantSame(t, what+" pushed and pulled", inPlace, want)
		wantSame(t, what+": steps", []uint64{w.Step()}, []uint64{2})
	}
}

func TestEveryTypeIsSummedAddedAssignedAndSet(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{Lanes: 2})
		testPlainRules[float32](t, c, "float32")
		testPlainRules[float64](t, c, "float64")
		testPlainRules[int32](t, c, "int32")
		testPlainRules[uint32](t, c, "uint32")
		testPlainRules[int64](t, c, "int64")
		testPlainRules[uint64](t, c, "uint64")

		loaded, dir := on.open(t, gradmesh.Options{}), t.TempDir()
		saved := must(c.Save(ctx, dir, nil))
		must(loaded.Load(ctx, dir))
		if must(loaded.Digest(ctx)) != saved.Digest {
			t.Error("the digest has changed on loading")
		}
		wantSame(t, "loaded", values(must(gradmesh.FindTensor[uint64](ctx, loaded, "uint64/add"))), series(func(i uint64) uint64 { return 3*i + 1 }))
	})
}

func TestWideTypesKeepTheirPrecision(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c, one := on.open(t, gradmesh.Options{}), []int{1}
		d := must(gradmesh.DeclareTensor(ctx, c, "d", gradmesh.TensorSpecOf[float64]{Shape: one, Values: []float64{1}, Optimizer: descend}))
		check(t, d.Push(ctx, []float64{0x1p-52}))
		wantSame(t, "float64", values(d), []float64{1 - 0x1p-52})
		wantError(t, d.Push(ctx, []float64{math.Inf(1)}), gradmesh.ErrNonFinite, `"d"`, "step 1")

		spec := gradmesh.TensorSpecOf[uint64]{Shape: one, Values: []uint64{math.MaxUint64 - 2}, Optimizer: descend}
		wantError(t, errorOf(gradmesh.DeclareTensor(ctx, c, "n", spec)), gradmesh.ErrInvalid, "uint64")
		spec.Optimizer = optim.Config{Rule: optim.Add}
		n, got := must(gradmesh.DeclareTensor(ctx, c, "n", spec)), make([]uint64, 2)
		check(t, n.PushPull(ctx, got[:1], []uint64{1}))
		check(t, n.PushPull(ctx, got[1:], []uint64{3}))
		wantSame(t, "uint64", got, []uint64{math.MaxUint64 - 1, 1})
	})
}

func TestPlainRulesTouchOnlyATablesPushedRows(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		for rule, want := range map[optim.Rule][]float32{optim.Sum: {5, 2, 8}, optim.Add: {14, 10, 8}, optim.Assign: {3, 2, 8}} {
			table := must(c.Table(ctx, string(rule), gradmesh.TableSpec{
				Dim: 1, Init: gradmesh.Init{Kind: gradmesh.Constant, Value: 8}, Optimizer: optim.Config{Rule: rule},
			}))
			check(t, table.Push(ctx, []gradmesh.ID{1, 2}, []float32{1, 2}))
			check(t, table.Push(ctx, []gradmesh.ID{1, 1}, []float32{2, 3}))
			wantSame(t, string(rule), rows(table, 1, 2, 3), want)
		}
	})
}

func TestSetKeepsTheStateAndTheOpenStep(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		w := must(on.open(t, gradmesh.Options{Lanes: 2}).Tensor(ctx, "w", gradmesh.TensorSpec{
			Shape: []int{1}, Optimizer: optim.Config{Rule: optim.SGD, LR: new(1.0), Momentum: new(0.5)},
		}))
		check(t, w.Push(ctx, []float32{4}))
		check(t, w.PushPartial(ctx, gradmesh.Partial{Step: 1, Lanes: 1}, []float32{1}, nil))
		check(t, w.Set(ctx, []float32{100}))
		check(t, w.PushPartial(ctx, gradmesh.Partial{Step: 1, FirstLane: 1, Lanes: 1}, []float32{10}, nil))
		wantSame(t, "value", values(w), []float32{100 - (0.5*4 + 1 + 10)})
	})
}
