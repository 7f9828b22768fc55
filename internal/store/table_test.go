package store

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

func declare(t *testing.T, bound, dim int, config optim.Config) (*Part, *table) {
	p := build(t, New(Options{Threads: 3}), tableSpec(bound, dim, config), nil).Part(0)
	return p, p.body.(*table)
}

func TestLayoutFitsCacheLines(t *testing.T) {
	if b, s := unsafe.Sizeof(bucket{}), unsafe.Sizeof(shard{}); b != lineBytes || s%lineBytes != 0 {
		t.Errorf("a bucket has %d bytes and a shard %d", b, s)
	}
}

func TestRowsSurviveGrowthAndSort(t *testing.T) {
	for name, next := range map[string]func(*rand.Rand) uint64{
		"uniform": (*rand.Rand).Uint64,
		"small":   func(r *rand.Rand) uint64 { return r.Uint64N(50_000) },
		"skewed":  func(r *rand.Rand) uint64 { return r.Uint64() >> r.IntN(64) },
		"fields":  func(r *rand.Rand) uint64 { return r.Uint64N(3)<<40 | r.Uint64N(1<<20) },
		"one shard": func(r *rand.Rand) uint64 {
			for {
				if id := r.Uint64(); param.ShardOf(param.HashOf(id)) == param.Shards-1 {
					return id
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := declare(t, 0, 1, optim.New(optim.SGD, 1))
			r, want := rand.New(rand.NewPCG(1, 1)), map[uint64]float32{}
			for size := 1; size < 30_000; size *= 2 {
				ids, grads := []uint64{0, math.MaxUint64}, []float32{1, 2}
				for range size {
					ids, grads = append(ids, next(r)), append(grads, float32(r.IntN(1000)))
				}
				for i, id := range ids {
					want[id] -= grads[i]
				}
				push(t, p, ids, grads)
			}
			ids := slices.Sorted(maps.Keys(want))
			for i, v := range pull(t, p, ids) {
				if v != want[ids[i]] {
					t.Fatalf("row %d is %v, want %v", ids[i], v, want[ids[i]])
				}
			}
			if got := sortedIDs(t, p); !slices.Equal(got, ids) {
				t.Errorf("sorting gave %d ids that are not the %d pushed, in order", len(got), len(ids))
			}
		})
	}
}

func TestOutgrownIndexesGoBack(t *testing.T) {
	p, table := declare(t, 0, 1, optim.New(optim.SGD, 1))
	const rows, batch = 500_000, 10_000
	for first := 0; first < rows; first += batch {
		push(t, p, countFrom(nil, first, batch), make([]float32, batch))
	}
	touched := 0
	for s := range table.holding.indexes.slabs {
		touched += s.used
	}
	// A slab may linger for the sake of its last index.
	if most := 26*rows + hugePageBytes; touched > most {
		t.Errorf("the indexes of %d rows take %d bytes, want at most %d", rows, touched, most)
	}
}

func TestPullCreatesNothing(t *testing.T) {
	p, table := declare(t, 100, 4, optim.Config{Rule: optim.Adam, Decay: 0.1})
	push(t, p, nil, nil)
	pull(t, p, countFrom(nil, 0, 100))
	if table.size() != 0 || len(table.holding.pages.slabs)+len(table.holding.indexes.slabs) != 0 {
		t.Errorf("the table holds %d rows", table.size())
	}
}

func TestSettlingUnaskedChangesNoValue(t *testing.T) {
	for _, bound := range []int{0, 20} {
		config := optim.Config{Rule: optim.Adam, LR: new(0.1), L2: 0.1}
		lazy, _ := declare(t, bound, 1, config)
		eager, table := declare(t, bound, 1, config)
		table.settleEvery = 4
		ids := countFrom(nil, 0, 20)
		for step := range uint64(15) {
			push(t, lazy, []uint64{step * step % 7}, []float32{1})
			push(t, eager, []uint64{step * step % 7}, []float32{1})
			if got, want := pull(t, eager, ids), pull(t, lazy, ids); !slices.Equal(got, want) || table.history.Len() > 4 {
				t.Fatalf("step %d, with a history of %d: got %v, want %v", step, table.history.Len(), got, want)
			}
		}
	}
}
