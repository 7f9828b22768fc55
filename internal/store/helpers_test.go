package store

import (
	"errors"
	"testing"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/optim"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got error %v, want %v", what, got, want)
	}
}

func tableSpec(bound, dim int, c optim.Config) param.Spec {
	return param.Spec{Name: "p", Kind: param.Table, Shape: []int{bound, dim}, Optimizer: c, Idle: param.Replay}
}

func tensorSpec(typ param.Type, c optim.Config, shape ...int) param.Spec {
	return param.Spec{Name: "p", Kind: param.Tensor, Type: typ, Shape: shape, Optimizer: c}
}

func build(t testing.TB, s *Store, spec param.Spec, share *param.Share) *Param {
	t.Helper()
	p, err := s.Build(param.Record{Spec: spec}, share)
	check(t, err)
	t.Cleanup(p.Free)
	return p
}

// treeOf returns a step for a form, with a lane of weight 1 for each slice of values.
func treeOf[T param.Number](t testing.TB, f *grad.Form, ids []uint64, lanes ...[]T) *grad.Tree {
	t.Helper()
	tree := new(grad.Tree)
	for lane, values := range lanes {
		l := new(grad.Load)
		check(t, l.Fill(f, ids, param.Bytes(values), nil, true, false, 1))
		tree.Leaves = append(tree.Leaves, step.Leaf[*grad.Load]{Partial: step.Partial{FirstLane: lane, Lanes: 1, Weight: 1}, Load: l})
	}
	tree.Join()
	return tree
}

func push(t testing.TB, p *Part, ids []uint64, grads []float32) {
	t.Helper()
	check(t, p.Take(treeOf(t, p.Form(), ids, grads), param.Update, param.Rate{}))
}

func pull(t *testing.T, p *Part, ids []uint64) []float32 {
	t.Helper()
	dst := make([]float32, len(ids)*p.param.spec.Dim())
	check(t, p.Pull(param.Bytes(dst), ids, false))
	return dst
}

func sortedIDs(t *testing.T, p *Part) []uint64 {
	t.Helper()
	sorted, err := p.SortedIDs()
	check(t, err)
	defer sorted.Close()
	ids := make([]uint64, sorted.Len())
	sorted.Copy(ids[:len(ids)/2], 0)
	sorted.Copy(ids[len(ids)/2:], len(ids)/2)
	return ids
}
