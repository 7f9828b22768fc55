package gradmesh_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// faulty goes wrong in its second step.
type faulty struct{ Panics float32 }

func init() { optim.Register("faulty", faulty{}) }

func (faulty) Init() (optim.Traits, error) {
	return optim.Traits{State: []optim.State{{Name: "m"}}}, nil
}

func (f faulty) Update(s optim.Span) {
	if s.Step == 2 {
		s.State[0][int(f.Panics)*len(s.Values)] = float32(math.Inf(1))
	}
}

func TestARuleThatFailsLosesOnlyItsParameter(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		for _, c := range []struct {
			config optim.Config
			kind   error
			words  []string
		}{
			{optim.Config{Formula: "m += g/(t - 2); w -= m"}, gradmesh.ErrNonFinite, []string{"rule formula", "for m in step 2"}},
			{optim.Config{Rule: "faulty"}, gradmesh.ErrNonFinite, []string{"rule faulty", "for m in step 2"}},
			{
				optim.Config{Rule: "faulty", Constants: map[string]float64{"panics": 1}},
				gradmesh.ErrInvalid, []string{"rule faulty panicked in step 2", "rule_test.go:", "out of range"},
			},
		} {
			client, grad := on.open(t, gradmesh.Options{Threads: 3}), slices.Repeat([]float32{1}, 200_000)
			w := must(client.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{len(grad)}, Optimizer: c.config}))
			check(t, w.Push(ctx, grad))
			wantError(t, w.Push(ctx, grad), c.kind, c.words...)
			wantError(t, w.Push(ctx, grad), c.kind, c.words...)
			wantError(t, w.Pull(ctx, slices.Clone(grad)), c.kind, c.words...)
			_, err := client.Save(ctx, t.TempDir(), nil)
			wantError(t, err, c.kind, c.words...)

			// A table may first meet the fault when a pull replays the step.
			c.config.L2 = 0.1
			table := must(client.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: c.config, Idle: gradmesh.Replay}))
			check(t, table.Push(ctx, []gradmesh.ID{1}, grad[:1]))
			check(t, table.Push(ctx, nil, nil))
			wantError(t, table.Pull(ctx, make([]float32, 1), []gradmesh.ID{1}), c.kind, c.words...)

			other := must(client.Tensor(ctx, "other", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: descend}))
			check(t, other.Push(ctx, grad[:1]))
		}
	})
}

// Several blocks' worth, with state of which there is then one number in all.
func TestWholeMakesATensorOneRow(t *testing.T) {
	const rows, dim = 30_000, 7
	r := rand.New(rand.NewPCG(1, 1))
	first, grads := noise(r, rows*dim), [][]float32{noise(r, rows*dim), noise(r, rows*dim), noise(r, rows*dim)}
	for _, config := range []optim.Config{lamb, {Rule: "scaled"}} {
		flat := must(embedded.open(t, gradmesh.Options{}).Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{rows * dim}, Values: first, Optimizer: config}))
		config.Whole = true
		dir, c := t.TempDir(), layout(3).open(t, gradmesh.Options{})
		w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{rows, dim}, Values: first, Optimizer: config}))
		for i, grad := range grads {
			check(t, flat.Push(ctx, grad))
			check(t, w.Push(ctx, grad))
			must(c.Save(ctx, dir, nil))
			c = layouts[i].open(t, gradmesh.Options{})
			must(c.Load(ctx, dir))
			w = must(c.FindTensor(ctx, "w"))
			wantSame(t, "values", values(w), values(flat))
		}
		_, err := c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Rows: 5, Optimizer: config})
		wantError(t, err, gradmesh.ErrInvalid, "whole is for tensors")
		_, err = c.Tensor(ctx, "huge", gradmesh.TensorSpec{Shape: []int{1 << 26, 2}, Optimizer: config})
		wantError(t, err, gradmesh.ErrLimit, "whole")
	}
}

func TestTheMostStateOfTheWidestRowsIsSavedAndLoaded(t *testing.T) {
	const dim = 1 << 16
	config := optim.Config{Formula: "s0 += g"}
	for i := 1; i < 15; i++ {
		config.Formula += fmt.Sprintf("; s%d += s%d", i, i-1)
	}
	config.Formula += "; w += s14"
	ids, grads, dir := []gradmesh.ID{3, 4}, slices.Repeat([]float32{1}, 2*dim), t.TempDir()
	c := layout(1).open(t, gradmesh.Options{})
	table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: dim, Optimizer: config, Idle: gradmesh.Skip}))
	check(t, table.Push(ctx, ids, grads))
	must(c.Save(ctx, dir, nil))
	c = layout(3).open(t, gradmesh.Options{})
	must(c.Load(ctx, dir))
	table = must(c.FindTable(ctx, "t"))
	check(t, table.Push(ctx, ids, grads))
	wantSame(t, "rows", rows(table, ids...), slices.Repeat([]float32{1 + 16}, 2*dim))
}

func TestUsersRulesAreCheckedWhenDeclared(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		declare := func(config optim.Config) error {
			_, err := c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{2}, Optimizer: config})
			return err
		}
		wantError(t, declare(optim.Config{Formula: "w -= lr*h"}), gradmesh.ErrInvalid, `"w"`, "line 1, column 9", `unknown name "h"`)
		wantError(t, declare(optim.Config{Rule: "scaled", Constants: map[string]float64{"keep": math.NaN()}}), gradmesh.ErrInvalid, "keep is NaN")
		_, err := gradmesh.DeclareTensor(ctx, c, "w", gradmesh.TensorSpecOf[float64]{Shape: []int{2}, Optimizer: optim.Config{Rule: "scaled"}})
		wantError(t, err, gradmesh.ErrType, "takes float32")
		_, err = c.Table(ctx, "t", gradmesh.TableSpec{Dim: 2, Optimizer: lamb})
		wantError(t, err, gradmesh.ErrInvalid, "must set idle")

		check(t, declare(optim.Config{Rule: "scaled"}))
		check(t, declare(optim.Config{Rule: "scaled", Constants: map[string]float64{"keep": 0.9}}))
		wantError(t, declare(optim.Config{Rule: "scaled", Constants: map[string]float64{"kep": 0.9}}), gradmesh.ErrInvalid, `no constant "kep"`)
		wantError(t, declare(lamb), gradmesh.ErrConflict, "rule: scaled", "rule: formula")
	})
}

// A client's copy of a tensor takes the steps, with state of its own.
func TestUsersRulesTakeLocalSteps(t *testing.T) {
	for _, config := range []optim.Config{lamb, {Rule: "scaled"}} {
		spec, r := gradmesh.TensorSpec{Shape: []int{5, 3}, Init: normal, Optimizer: config}, rand.New(rand.NewPCG(1, 1))
		want := must(embedded.open(t, gradmesh.Options{}).Tensor(ctx, "w", spec))
		local := must(layout(1).open(t, gradmesh.Options{ExchangeEvery: 3, Average: true}).Tensor(ctx, "w", spec))
		for step := range 7 {
			grad := noise(r, 15)
			check(t, want.Push(ctx, grad))
			check(t, local.Push(ctx, grad))
			if !slices.EqualFunc(values(local), values(want), func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-6 }) {
				t.Fatalf("step %d: got %v, want %v", step, values(local), values(want))
			}
		}
	}
}
