package gradmesh_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/optim"
)

// zipfIDs returns the distinct ids of 512 examples with 26 fields, each
// Zipf(1.05) over a million values.
func zipfIDs(zipf *rand.Zipf) []gradmesh.ID {
	var ids []gradmesh.ID
	seen := map[gradmesh.ID]bool{}
	for i := range uint64(512 * 26) {
		if id := kernel.Mix64(i%26<<32 | zipf.Uint64()); !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	return ids
}

// twoLanes times steps in which two threads each pull and push one lane.
func twoLanes(b *testing.B, step uint64, lane func(gradmesh.Partial) error) {
	work := func(i int) {
		if err := lane(gradmesh.Partial{Step: step, FirstLane: i, Lanes: 1, Weight: 512}); err != nil {
			panic(err)
		}
	}
	b.ReportAllocs()
	for ; b.Loop(); step++ {
		parallel.For(2, 2, work)
	}
}

// With -benchtime 500x, a growing table sees each batch once.
func BenchmarkTableStep(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 1))
	zipf, batches := rand.NewZipf(r, 1.05, 1, 1e6-1), make([][]gradmesh.ID, 1000)
	for i := range batches {
		batches[i] = zipfIDs(zipf)
	}
	for _, dim := range []int{1, 16} {
		table := must(embedded.open(b, gradmesh.Options{Lanes: 2}).Table(ctx, "t", gradmesh.TableSpec{
			Dim: dim, Init: normal, Optimizer: optim.Config{Rule: optim.Adagrad, L2PerOccurrence: 0.01}, Reduce: gradmesh.Mean,
		}))
		buffers, counts := [2][]float32{noise(r, 512*26*dim), noise(r, 512*26*dim)}, make([]float32, 512*26)
		for _, phase := range []string{"growing", "grown"} {
			b.Run(fmt.Sprint("dim=", dim, "/", phase), func(b *testing.B) {
				twoLanes(b, table.Step(), func(p gradmesh.Partial) error {
					ids := batches[(2*int(p.Step)+p.FirstLane)%len(batches)]
					buf := buffers[p.FirstLane][:len(ids)*dim]
					if err := table.Pull(ctx, buf, ids); err != nil {
						return err
					}
					return table.PushPartial(ctx, p, ids, buf, counts[:len(ids)])
				})
			})
		}
	}
}

func BenchmarkTensorStep(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		name   string
		values int
		scale  float32
	}{{"small", 64, 1}, {"large", 570_000, 1}, {"large-denormal", 570_000, 1e-39}} {
		b.Run(c.name, func(b *testing.B) {
			tensor := must(embedded.open(b, gradmesh.Options{Lanes: 2}).Tensor(ctx, "w", gradmesh.TensorSpec{
				Shape: []int{c.values}, Init: normal, Optimizer: optim.New(optim.Adam, 1e-3), Reduce: gradmesh.Mean,
			}))
			pulled, grads := [2][]float32{noise(r, c.values), noise(r, c.values)}, [2][]float32{noise(r, c.values), noise(r, c.values)}
			for _, g := range grads {
				kernel.Scale(g, g, c.scale)
			}
			twoLanes(b, 0, func(p gradmesh.Partial) error {
				if err := tensor.Pull(ctx, pulled[p.FirstLane]); err != nil {
					return err
				}
				return tensor.PushPartial(ctx, p, grads[p.FirstLane], nil)
			})
		})
	}
}

// BenchmarkFiles works on ten million rows of one value, with Adagrad.
func BenchmarkFiles(b *testing.B) {
	c, dir := embedded.open(b, gradmesh.Options{}), b.TempDir()
	table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: optim.New(optim.Adagrad, 0.1)}))
	r := rand.New(rand.NewPCG(1, 1))
	ids, grads := make([]gradmesh.ID, 100_000), noise(r, 100_000)
	for range 100 {
		for i := range ids {
			ids[i] = r.Uint64()
		}
		check(b, table.Push(ctx, ids, grads))
	}
	must(c.Save(ctx, dir, nil))
	b.Run("digest", func(b *testing.B) {
		for b.Loop() {
			must(c.Digest(ctx))
		}
	})
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			must(c.Save(ctx, dir, nil))
		}
	})
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			loaded := embedded.open(b, gradmesh.Options{})
			must(loaded.Load(ctx, dir))
			check(b, loaded.Close())
		}
	})
}
