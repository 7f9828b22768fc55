package gradmesh_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// A tensor follows a schedule that runs down to 0. A table that has other
// settings, and most of whose rows are idle, is told the same rates.
func TestNamedRatesEqualASchedule(t *testing.T) {
	const size, dim = 6, 3
	everywhere(t, func(t *testing.T, on layout) {
		c, r := on.open(t, gradmesh.Options{}), rand.New(rand.NewPCG(1, 2))
		for i, rule := range everyRule {
			if rule.Rule != optim.FTRL {
				rule.Decay = 0.1
			}
			scheduled, other := rule, rule
			scheduled.LR, scheduled.Schedule = new(0.25), &optim.Schedule{Kind: optim.Linear, Steps: 4}
			other.LR, other.Schedule = new(0.7), &optim.Schedule{Kind: optim.Exponential, Gamma: new(0.3)}
			first := gradmesh.Init{Kind: gradmesh.Constant, Value: 0.5}
			tensor := must(c.Tensor(ctx, fmt.Sprint("tensor", i), gradmesh.TensorSpec{Shape: []int{size, dim}, Init: first, Optimizer: scheduled}))
			table := must(c.Table(ctx, fmt.Sprint("table", i), gradmesh.TableSpec{Dim: dim, Rows: size, Init: first, Optimizer: other}))
			for step, rate := range []float64{0.25, 0.1875, 0.125, 0.0625, 0, 0} {
				ids, row, dense := []gradmesh.ID{uint64(step % 4)}, noise(r, dim), make([]float32, size*dim)
				copy(dense[step%4*dim:], row)
				check(t, tensor.Push(ctx, dense))
				if step%2 == 0 {
					check(t, table.Push(ctx, ids, row, gradmesh.WithRate(rate)))
				} else {
					p := gradmesh.Partial{Step: table.Step(), Lanes: 1, Weight: 1, Rate: new(2 * rate), RateScale: 0.5}
					check(t, table.PushPartial(ctx, p, ids, row, nil))
				}
			}
			wantSame(t, fmt.Sprint("rule ", i), rows(table, 0, 1, 2, 3, 4, 5), values(tensor))
		}
	})
}

func TestLocalStepsTakeTheirOwnRates(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		for average, want := range map[bool]float32{true: -1, false: -1.5} {
			c := on.open(t, gradmesh.Options{ExchangeEvery: 3, Average: average})
			w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: optim.New(optim.SGD, 100)}))
			for i, rate := range []float64{0.5, 0, 0.5} {
				got := []float32{1}
				check(t, w.PushPull(ctx, got, got, gradmesh.WithRate(rate)))
				wantSame(t, fmt.Sprint("step ", i), got, []float32{-0.5, -0.5, want}[i:i+1])
			}
		}
	})
}

func TestWorkersWithWeightMustAgreeOnTheRate(t *testing.T) {
	workers, _ := layout(1).hire(t, gradmesh.Options{Workers: 2})
	workers.each(t, func(rank int, c *gradmesh.Client) error {
		w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: optim.New(optim.SGD, 1), Reduce: gradmesh.Mean}))
		for _, bad := range []float64{-1, math.NaN(), math.Inf(1)} {
			wantError(t, w.Push(ctx, []float32{1}, gradmesh.WithRate(bad)), gradmesh.ErrInvalid, "the rate is")
		}
		zeroOrNone := []gradmesh.PushOption{gradmesh.WithRate(0), {}}[rank]
		wantError(t, w.Push(ctx, []float32{1}, zeroOrNone), gradmesh.ErrConflict, "the scheduled one")
		check(t, w.Push(ctx, []float32{1}, zeroOrNone, gradmesh.WithWeight(float32(1-rank))))
		got := []float32{8}
		check(t, w.PushPull(ctx, got, got, gradmesh.WithRate(0.5), gradmesh.WithWeight(float32(1+2*rank))))
		wantSame(t, "w", got, []float32{-0.5 * 16 / 4})
		return nil
	})
}
