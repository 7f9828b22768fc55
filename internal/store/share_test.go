package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
	"github.com/gradmesh/gradmesh/optim"
)

var (
	serverCounts = []int{1, 2, 5, 64}
	normal       = param.Init{Kind: param.Normal, Std: 1}
	adamW        = optim.Config{Rule: optim.Adam, LR: new(0.1), Decay: 0.1}
	byRows       = optim.Config{Rule: optim.RowwiseAdagrad, InitialAccumulatorValue: new(0.1), L2PerOccurrence: 0.1, ClipRowNorm: 1}
)

func noise[T param.Number](r *rand.Rand, n int) []T {
	x := make([]T, n)
	for i := range x {
		x[i] = T(r.Float64() * 100)
	}
	return x
}

// spread builds a parameter's share on each of some servers.
func spread(t *testing.T, spec param.Spec, servers int) []*Param {
	shares := make([]*Param, servers)
	for i := range shares {
		shares[i] = build(t, New(Options{Threads: 2}), spec, new(param.ShareOf(i, servers)))
	}
	return shares
}

// contents returns the values [from, to) of a tensor, or some rows, with their state.
func contents(t *testing.T, p *Part, from, to int, ids []uint64) *param.Block {
	t.Helper()
	spec, b := &p.param.spec, &param.Block{From: from, To: to, IDs: ids}
	values, rows := to-from+len(ids)*spec.Dim(), to/spec.Dim()-from/spec.Dim()+len(ids)
	for _, slot := range append([]update.Slot{{}}, update.SlotsOf(spec.Optimizer)...) {
		n := values
		if slot.PerRow {
			n = rows
		}
		b.Arrays = append(b.Arrays, make([]byte, n*spec.Type.Size()))
	}
	check(t, p.Read(b))
	return b
}

func sameContents(a, b *param.Block) bool { return slices.EqualFunc(a.Arrays, b.Arrays, bytes.Equal) }

func TestBlocksHaveTheBitsOfTheWholeTensor(t *testing.T) {
	testBlocks[float32](t, adamW, normal, 150_001)
	testBlocks[float32](t, adamW, normal, 20_000, 7) // blocks that end within rows
	testBlocks[float32](t, byRows, normal, 20_000, 7)
	testBlocks[float32](t, byRows, normal, 2, 70_001) // rows longer than a block
	testBlocks[float64](t, byRows, param.Init{Kind: param.Uniform, High: 1}, 100, 30, 23)
	testBlocks[int64](t, optim.Config{Rule: optim.Add}, param.Init{Kind: param.Constant, Value: -3}, 70_000)
	testBlocks[uint32](t, optim.Config{Rule: optim.Assign}, param.Init{}, 70_000)
}

func testBlocks[T param.Number](t *testing.T, c optim.Config, init param.Init, shape ...int) {
	t.Run(fmt.Sprint(param.TypeOf[T](), c.Rule, shape), func(t *testing.T) {
		spec := tensorSpec(param.TypeOf[T](), c, shape...)
		if spec.Init = init; c.Rule.Learns() {
			spec.Reduce = param.Mean
		}
		r, n, cut := rand.New(rand.NewPCG(1, 1)), spec.Bound()*spec.Dim(), spec.Cut()
		lanes := [][]T{noise[T](r, n), noise[T](r, n), noise[T](r, n)}
		train := func(p *Part, from, to int) {
			for _, rateScale := range []float64{0, 0.5} {
				tree := treeOf(t, p.Form(), nil, lanes[0][from:to], lanes[1][from:to], lanes[2][from:to])
				check(t, p.Take(tree, param.Update, param.NewRate(rateScale, false)))
			}
		}
		whole := build(t, New(Options{Threads: 3}), spec, nil).Part(0)
		train(whole, 0, n)
		for _, servers := range serverCounts {
			shares := spread(t, spec, servers)
			for block := range cut.Blocks() {
				for server, share := range shares {
					p, holder := share.Part(block), param.ServerOf(cut.Shard(block), servers)
					if (p != nil) != (server == holder) {
						t.Fatalf("block %d is server %d's, but server %d disagrees", block, holder, server)
					} else if p == nil {
						continue
					}
					from, to := cut.Span(block)
					train(p, from, to)
					if !sameContents(contents(t, p, from+3, to, nil), contents(t, whole, from+3, to, nil)) || p.Version() != 2 {
						t.Errorf("%d servers: block %d differs, at version %d", servers, block, p.Version())
					}
				}
			}
		}
	})
}

func idsIn(share param.Share, ids []uint64) []uint64 {
	return slices.DeleteFunc(slices.Clone(ids), func(id uint64) bool { return !share.Has(param.ShardOf(param.HashOf(id))) })
}

// Each server is sent what a client would send: the sum of the lanes, for its shards.
func TestSharesHaveTheBitsOfTheWholeTable(t *testing.T) {
	const rows, dim, steps = 3000, 3, 7
	for seed, spec := range []param.Spec{
		tableSpec(0, dim, byRows), tableSpec(0, dim, adamW), tableSpec(rows, dim, adamW),
		tableSpec(rows, dim, optim.Config{Rule: optim.Assign}),
	} {
		spec.Init, spec.Reduce = normal, param.Mean
		r, whole := rand.New(rand.NewPCG(uint64(seed), 1)), build(t, New(Options{Threads: 3}), spec, nil).Part(0)
		var trees []*grad.Tree
		for range steps {
			ids := make([]uint64, 1<<r.IntN(12)-1)
			for i := range ids {
				ids[i] = r.Uint64N(rows)
			}
			tree := treeOf(t, whole.Form(), ids, noise[float32](r, len(ids)*dim), noise[float32](r, len(ids)*dim))
			check(t, whole.Take(tree, param.Update, param.Rate{}))
			trees = append(trees, tree)
		}
		for _, servers := range serverCounts {
			for server, p := range spread(t, spec, servers) {
				part, share := p.Part(0), param.ShareOf(server, servers)
				part.body.(*table).settleEvery = 4
				var sum grad.Sum
				for _, tree := range trees {
					sum.Of(part.Form(), tree, share, 2)
					sent := treeOf[float32](t, part.Form(), nil, nil)
					check(t, sent.Leaves[0].Load.Fill(part.Form(), sum.IDs, sum.Values, sum.Counts, false, false, 1))
					sent.Weight = tree.Weight
					check(t, part.Take(sent, param.Update, param.Rate{}))
				}
				ids := idsIn(share, countFrom(nil, 0, rows))
				if !sameContents(contents(t, part, 0, 0, ids), contents(t, whole, 0, 0, ids)) {
					t.Fatalf("seed %d: server %d of %d differs", seed, server, servers)
				}
				if held := sortedIDs(t, part); len(idsIn(share, held)) != len(held) {
					t.Fatalf("seed %d: server %d of %d holds another's rows", seed, server, servers)
				}
			}
		}
	}
}

func TestTrainingGoesOnExactlyFromWrittenRows(t *testing.T) {
	for _, bound := range []int{0, 50} {
		r, spec := rand.New(rand.NewPCG(1, 1)), tableSpec(bound, 2, adamW)
		spec.Init = normal
		s, all := New(Options{Threads: 2}), countFrom(nil, 0, 50)
		first := build(t, s, spec, nil).Part(0)
		train := func(parts ...*Part) {
			for range 5 {
				ids, grads := []uint64{r.Uint64N(50), r.Uint64N(50)}, noise[float32](r, 4)
				for _, p := range parts {
					push(t, p, ids, grads)
				}
			}
		}
		train(first)
		ids := all
		if bound == 0 {
			ids = sortedIDs(t, first)
		}
		copied, err := s.Build(param.Record{Spec: spec, Version: first.Version(), Rows: len(ids)}, nil)
		check(t, err)
		t.Cleanup(copied.Free)
		second := copied.Part(0)
		check(t, second.Write(contents(t, first, 0, 0, slices.Concat(ids, ids))))
		check(t, second.Write(contents(t, first, 0, 0, ids)))
		if got := sortedIDs(t, second); !slices.Equal(got, ids) {
			t.Errorf("bound %d: writing twice left the ids %v, want %v", bound, got, ids)
		}
		train(first, second)
		// Values without state, onto rows that are behind, must keep the state exact.
		values := contents(t, first, 0, 0, sortedIDs(t, first))
		values.Arrays = values.Arrays[:1]
		check(t, second.Write(values))
		train(first, second)
		if !sameContents(contents(t, first, 0, 0, all), contents(t, second, 0, 0, all)) {
			t.Errorf("bound %d: the copy went its own way", bound)
		}
	}
}
