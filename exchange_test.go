package gradmesh_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// Small whole numbers and a rate of 1/4 leave nothing to rounding.
func TestOneWorkerUnderSGDLosesNothingByExchangingLessOften(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		run := func(o gradmesh.Options) (digest string, seen []float32) {
			o.Lanes = 2
			c, r, config := on.open(t, o), rand.New(rand.NewPCG(1, 1)), optim.New(optim.SGD, 0.25)
			w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{70_000}, Optimizer: config, Reduce: gradmesh.Mean}))
			d := must(gradmesh.DeclareTensor(ctx, c, "d", gradmesh.TensorSpecOf[float64]{Shape: []int{1}, Optimizer: config}))
			table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 2, Optimizer: config, Reduce: gradmesh.Mean}))
			grad := make([]float32, 70_000)
			for step := range uint64(7) {
				for lane := range 2 {
					for i := range grad {
						grad[i] = float32(r.IntN(9) - 4)
					}
					p := gradmesh.Partial{Step: step, FirstLane: lane, Lanes: 1, Weight: 2, RateScale: 0.5}
					check(t, w.PushPartial(ctx, p, grad, nil))
					check(t, table.PushPartial(ctx, p, []gradmesh.ID{r.Uint64N(5), r.Uint64N(5)}, grad[:4], nil))
				}
				got := []float64{float64(grad[0])}
				check(t, d.PushPull(ctx, got, got))
				seen = append(append(seen, values(w)...), float32(got[0]))
			}
			check(t, c.Exchange(ctx))
			return must(c.Digest(ctx)), seen
		}
		want, wantSeen := run(gradmesh.Options{})
		for _, o := range []gradmesh.Options{
			{ExchangeEvery: 3}, {ExchangeEvery: 7}, {ExchangeEvery: gradmesh.OnRequest}, {ExchangeEvery: 3, Average: true}, {Average: true},
		} {
			got, seen := run(o)
			if wantSame(t, "pulled on the way", seen, wantSeen); got != want {
				t.Errorf("%+v gives another model", o)
			}
		}
	})
}

func TestLocalStepsReachTheStoreAsOne(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c, id, one := on.open(t, gradmesh.Options{ExchangeEvery: 2}), []gradmesh.ID{7}, []float32{1}
		config := optim.Config{Rule: optim.SGD, LR: new(1.0), L2PerOccurrence: 0.25}
		eight := gradmesh.Init{Kind: gradmesh.Constant, Value: 8}
		w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Init: eight, Optimizer: config}))
		table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Init: eight, Optimizer: config}))
		count := must(c.Tensor(ctx, "n", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: optim.Config{Rule: optim.Add}}))
		step := func(want ...float32) {
			t.Helper()
			check(t, errors.Join(w.Push(ctx, one), table.Push(ctx, id, one), count.Push(ctx, one)))
			wantSame(t, "tensor, table and count", slices.Concat(values(w), rows(table, id...), values(count)), want)
		}
		step(8-(1+0.25*8), 8, 1)
		wantError(t, table.Push(ctx, []gradmesh.ID{7, 7}, []float32{3e38, 3e38}), gradmesh.ErrNonFinite, "step 1")
		step(8-(2+0.25*2*8), 8-(2+0.25*2*8), 2)
		check(t, c.Exchange(ctx)) // nothing has accrued, so it is no step
		var versions []uint64
		for _, p := range must(c.Save(ctx, t.TempDir(), nil)).Parameters {
			versions = append(versions, p.Version)
		}
		wantSame(t, "the store's steps of n, t and w", versions, []uint64{2, 1, 1})
		wantSame(t, "the client's", []uint64{count.Step(), table.Step(), w.Step()}, []uint64{2, 2, 2})

		step(2-(1+0.25*2), 2, 3)
		check(t, w.Set(ctx, []float32{4})) // which makes that step of w count for nothing
		step(4-(1+0.25*4), 2-(2+0.25*2*2), 4)
	})
}

func TestAccruedGradientThatOverflowsIsReported(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{ExchangeEvery: gradmesh.OnRequest})
		table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: descend}))
		for range 2 {
			check(t, table.Push(ctx, []gradmesh.ID{1}, []float32{3e38}))
		}
		wantError(t, c.Close(), gradmesh.ErrNonFinite, `parameter "t"`, "after 2 steps")
	})
}
