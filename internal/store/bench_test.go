package store

import (
	"math/rand/v2"
	"testing"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// BenchmarkBlocks is a server's work for a push and a pull of 64 MiB.
func BenchmarkBlocks(b *testing.B) {
	const blocks, each = 256, 1 << 16
	p := build(b, New(Options{Threads: 1}), tensorSpec(param.Float32, optim.New(optim.SGD, 0.1), blocks*each), &param.Whole)
	values := noise[float32](rand.New(rand.NewPCG(1, 1)), each)
	tree, dst := treeOf(b, p.Part(0).Form(), nil, values), make([]byte, 4*each)
	b.SetBytes(4 * blocks * each)
	for b.Loop() {
		for n := range blocks {
			part := p.Part(n)
			check(b, tree.Leaves[0].Load.Fill(part.Form(), nil, param.Bytes(values), nil, true, false, 1))
			check(b, part.Take(tree, param.Update, param.Rate{}))
			check(b, part.Pull(dst, nil, false))
		}
	}
}

// BenchmarkRows is each stage of a step of 40,000 rows among ten million.
func BenchmarkRows(b *testing.B) {
	const rows, batch, dim = 10_000_000, 40_000, 16
	p := build(b, New(Options{Threads: 1}), tableSpec(0, dim, optim.New(optim.Adagrad, 0.1)), &param.Whole).Part(0)
	values, dst := noise[float32](rand.New(rand.NewPCG(1, 1)), batch*dim), make([]byte, 4*batch*dim)
	for first := 0; first < rows; first += batch {
		push(b, p, countFrom(nil, first, batch), values)
	}
	r, trees := rand.New(rand.NewPCG(1, 1)), make([]*grad.Tree, 100)
	for k := range trees {
		ids := make([]uint64, batch)
		for i, stretch := range r.Perm(batch) {
			ids[i] = uint64(stretch*(rows/batch) + r.IntN(rows/batch))
		}
		trees[k] = treeOf(b, p.Form(), ids, values)
	}
	var load grad.Load
	var sum grad.Sum
	for _, stage := range []struct {
		name string
		run  func(*grad.Tree) error
	}{
		{"fill", func(t *grad.Tree) error {
			return load.Fill(p.Form(), t.Leaves[0].Load.IDs, param.Bytes(values), nil, true, false, 1)
		}},
		{"sum", func(t *grad.Tree) error { sum.Of(p.Form(), t, param.Whole, 1); return nil }},
		{"take", func(t *grad.Tree) error { return p.Take(t, param.Update, param.Rate{}) }},
		{"pull", func(t *grad.Tree) error { return p.Pull(dst, t.Leaves[0].Load.IDs, false) }},
	} {
		b.Run(stage.name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				check(b, stage.run(trees[i%len(trees)]))
			}
		})
	}
}
