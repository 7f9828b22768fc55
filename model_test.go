package gradmesh_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
	"github.com/gradmesh/gradmesh/optim"
)

// A share is what some lanes have to say in a step.
type share struct {
	ids           []gradmesh.ID // may repeat
	grads, counts []float32
	weight        float32
}

func randomShare(r *rand.Rand, ids []gradmesh.ID, dim, most int) share {
	s := share{counts: []float32{}}
	for range r.IntN(most + 1) {
		s.ids = append(s.ids, ids[r.IntN(1+r.IntN(len(ids)))])
		s.counts = append(s.counts, 3*r.Float32())
	}
	s.grads, s.weight = noise(r, len(s.ids)*dim), float32(len(s.ids))*(0.5+r.Float32())
	return s
}

// merged adds up each id's repeats, in order.
func (s share) merged(dim int) share {
	m, at := share{counts: []float32{}, weight: s.weight}, map[gradmesh.ID]int{}
	for i, id := range s.ids {
		k, ok := at[id]
		if !ok {
			k, at[id] = len(m.ids), len(m.ids)
			m.ids, m.grads, m.counts = append(m.ids, id), append(m.grads, make([]float32, dim)...), append(m.counts, 0)
		}
		for j := range dim {
			m.grads[k*dim+j] += s.grads[i*dim+j]
		}
		m.counts[k] += s.counts[i]
	}
	return m
}

// subtree adds lanes pairwise.
func subtree(lanes []share, dim int) share {
	if len(lanes) == 1 {
		return lanes[0].merged(dim)
	}
	a, b := subtree(lanes[:len(lanes)/2], dim), subtree(lanes[len(lanes)/2:], dim)
	return share{slices.Concat(a.ids, b.ids), slices.Concat(a.grads, b.grads), slices.Concat(a.counts, b.counts), a.weight + b.weight}.merged(dim)
}

func (s share) dense(rows, dim int) (grad, counts []float32) {
	grad, counts = make([]float32, rows*dim), make([]float32, rows)
	s = s.merged(dim)
	for i, id := range s.ids {
		copy(grad[int(id)*dim:], s.grads[i*dim:][:dim])
		counts[id] = s.counts[i]
	}
	return grad, counts
}

// pushInPieces cuts the lanes into random subtrees, and pushes them all at once.
func pushInPieces(t tb, r *rand.Rand, step uint64, scale float64, lanes []share, dim int, push func(gradmesh.Partial, share) error) {
	var calls []func() error
	var cut func(first, n int)
	cut = func(first, n int) {
		if n > 1 && r.IntN(4) > 0 {
			cut(first, n/2)
			cut(first+n/2, n/2)
			return
		}
		s := lanes[first] // a single lane keeps its repeats
		if n > 1 {
			s = subtree(lanes[first:first+n], dim)
		}
		p := gradmesh.Partial{Step: step, FirstLane: first, Lanes: n, Weight: s.weight, RateScale: scale}
		calls = append(calls, func() error { return push(p, s) })
	}
	cut(0, len(lanes))
	var wg sync.WaitGroup
	errs := make([]error, len(calls))
	for _, i := range r.Perm(len(calls)) {
		wg.Go(func() { errs[i] = calls[i]() })
	}
	wg.Wait()
	for _, err := range errs {
		check(t, err)
	}
}

// A model is a table too simple to be wrong: a map of rows, each of which takes
// each step by itself and on time.
type model struct {
	spec  gradmesh.TableSpec
	rule  *update.Rule[float32]
	first func(gradmesh.ID) []float32
	rows  map[gradmesh.ID]*update.Span[float32]
}

func (m *model) add(id gradmesh.ID) {
	if m.rows[id] == nil {
		m.rows[id] = &update.Span[float32]{Values: m.first(id)}
		for i, slot := range m.rule.Slots() {
			m.rows[id].State[i] = slices.Repeat([]float32{float32(slot.Initial)}, slot.Width(m.spec.Dim))
		}
	}
}

func (m *model) step(step uint64, scale float64, sum share) {
	dim, divisor := m.spec.Dim, float32(1)
	if m.spec.Reduce == gradmesh.Mean {
		divisor = sum.weight // zero only if there are no ids
	}
	var tick update.Tick
	m.rule.TickAt(&tick, step, param.NewRate(scale, false))
	for i, id := range sum.ids {
		m.add(id)
		m.rule.Apply(tick, m.rows[id], sum.grads[i*dim:][:dim], sum.counts[i:i+1], divisor, make([]float32, dim))
	}
	for id, row := range m.rows {
		if m.spec.Idle == gradmesh.Replay && !slices.Contains(sum.ids, id) {
			m.rule.Apply(tick, row, make([]float32, dim), []float32{0}, 1, make([]float32, dim))
		}
	}
}

func (m *model) read(ids []gradmesh.ID, unseenAsZero bool) (values []float32) {
	for _, id := range ids {
		switch row := m.rows[id]; {
		case row != nil:
			values = append(values, row.Values...)
		case unseenAsZero && m.spec.Rows == 0:
			values = append(values, make([]float32, m.spec.Dim)...)
		default:
			values = append(values, m.first(id)...)
		}
	}
	return values
}

func drawConfig(t *rapid.T) optim.Config {
	config := rapid.SampledFrom(everyRule).Draw(t, "rule")
	for _, name := range slices.Sorted(maps.Keys(everyExtra)) {
		if rapid.IntRange(0, 3).Draw(t, name) == 3 {
			everyExtra[name](&config)
		}
	}
	return config
}

// Lane grouping, order of arrival, threads, servers, pulls, digests, saving and loading
// must all leave no mark on a table.
func TestTableFollowsTheModel(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		o := gradmesh.Options{Lanes: 1 << rapid.IntRange(0, 4).Draw(t, "lanes"), Seed: r.Uint64(), Threads: 1 + r.IntN(4)}
		spec := gradmesh.TableSpec{
			Dim: rapid.SampledFrom([]int{1, 3, 16, 21}).Draw(t, "dim"), Init: normal, Optimizer: drawConfig(t),
			Rows:   rapid.SampledFrom([]uint64{0, 40}).Draw(t, "rows"),
			Idle:   rapid.SampledFrom([]gradmesh.Idle{gradmesh.Replay, gradmesh.Skip}).Draw(t, "idle"),
			Reduce: rapid.SampledFrom([]gradmesh.Reduce{gradmesh.Sum, gradmesh.Mean}).Draw(t, "reduce"),
		}
		untouched := must(embedded.open(t, o).Table(ctx, "t", spec))
		m := model{
			spec: spec, rule: update.New[float32](must(spec.Optimizer.Resolve()), spec.Dim, spec.Dim), rows: map[gradmesh.ID]*update.Span[float32]{},
			first: func(id gradmesh.ID) []float32 { return rows(untouched, id) },
		}
		ids := []gradmesh.ID{0, math.MaxUint64}
		for len(ids) < 40 {
			ids = append(ids, r.Uint64()>>r.IntN(64))
		}
		for id := range spec.Rows {
			ids[id] = id
			m.add(id)
		}

		c := rapid.SampledFrom(layouts).Draw(t, "layout").open(t, o)
		table := must(c.Table(ctx, "t", spec))
		for step := range uint64(8) {
			lanes, scale := make([]share, o.Lanes), []float64{1, 0.5, 0.3}[r.IntN(3)]
			for i := range lanes {
				lanes[i] = randomShare(r, ids, spec.Dim, 6)
			}
			pushInPieces(t, r, step, scale, lanes, spec.Dim, func(p gradmesh.Partial, s share) error {
				return table.PushPartial(ctx, p, s.ids, s.grads, s.counts)
			})
			m.step(step, scale, subtree(lanes, spec.Dim))
			switch r.IntN(16) {
			case 0:
				must(c.Digest(ctx))
			case 1:
				must(c.Save(ctx, dir, nil))
				c = layouts[r.IntN(len(layouts))].open(t, gradmesh.Options{Lanes: o.Lanes, Threads: 1 + r.IntN(4)})
				must(c.Load(ctx, dir))
				table = must(c.FindTable(ctx, "t"))
			}
			got := rows(table, ids...)
			wantSame(t, "pull", got, m.read(ids, false))
			check(t, table.Lookup(ctx, got, ids))
			wantSame(t, "lookup", got, m.read(ids, true))
		}
	})
}

// layoutDigest runs a fixed series of steps on one layout, which also decides
// how lanes are grouped and in what order they arrive.
func layoutDigest(t *testing.T, on layout, config optim.Config, bound, dim, idsPerLane, steps int, sparse bool, threads int) string {
	c := on.open(t, gradmesh.Options{Lanes: 8, Seed: 7, Threads: threads})
	var push func(gradmesh.Partial, share) error
	if sparse {
		table := must(c.Table(ctx, "e", gradmesh.TableSpec{Rows: uint64(bound), Dim: dim, Init: normal, Optimizer: config, Reduce: gradmesh.Mean}))
		push = func(p gradmesh.Partial, s share) error { return table.PushPartial(ctx, p, s.ids, s.grads, s.counts) }
	} else {
		tensor := must(c.Tensor(ctx, "e", gradmesh.TensorSpec{Shape: []int{bound, dim}, Init: normal, Optimizer: config, Reduce: gradmesh.Mean}))
		push = func(p gradmesh.Partial, s share) error {
			grad, counts := s.dense(bound, dim)
			return tensor.PushPartial(ctx, p, grad, counts)
		}
	}
	ids := make([]gradmesh.ID, bound-5) // the last rows are never pushed
	for i := range ids {
		ids[i] = gradmesh.ID(i)
	}
	work, layout := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(uint64(threads), 3))
	before := must(c.Digest(ctx))
	for step := range uint64(steps) {
		lanes := make([]share, 8)
		for i := range lanes {
			if lanes[i].counts = []float32{}; step != 4 { // which has weight zero
				lanes[i] = randomShare(work, ids, dim, idsPerLane)
			}
		}
		pushInPieces(t, layout, step, 1/float64(1+step/5), lanes, dim, push)
	}
	// Save, unlike Digest, would refuse two layouts that agree only on NaN.
	after := must(c.Save(ctx, t.TempDir(), nil)).Digest
	if after == before {
		t.Fatal("the steps changed nothing")
	}
	return after
}

func TestSparseEqualsDense(t *testing.T) {
	for _, rule := range everyRule {
		all := rule
		configs := map[string]optim.Config{}
		for name, extra := range everyExtra {
			config := rule
			extra(&config)
			extra(&all)
			configs[name] = config
		}
		configs["all"] = all
		for name, config := range configs {
			t.Run(string(rule.Rule)+"/"+name, func(t *testing.T) {
				t.Parallel()
				if layoutDigest(t, embedded, config, 40, 11, 2, 18, true, 1) != layoutDigest(t, embedded, config, 40, 11, 2, 18, false, 2) {
					t.Error("a table and a tensor disagree")
				}
			})
		}
	}
}

// These are large enough to be cut into blocks, groups and batches.
func TestLayoutLeavesNoMark(t *testing.T) {
	fastest := kernel.Active()
	defer func() { check(t, kernel.Use(fastest)) }()
	for _, job := range []struct {
		config                 optim.Config
		bound, dim, idsPerLane int
	}{
		{optim.Config{Rule: optim.Adam, Decay: 0.1}, 2500, 16, 700},
		{optim.Config{Rule: optim.Adagrad, L2PerOccurrence: 0.1}, 40000, 1, 2000},
		{optim.Config{Rule: optim.RowwiseAdagrad, L2: 0.1, ClipRowNorm: 0.01}, 40, 2100, 2},
		{lamb, 2500, 29, 700},
		{lamb, 40, 2100, 2},
	} {
		check(t, kernel.Use(kernel.Go))
		want := layoutDigest(t, embedded, job.config, job.bound, job.dim, job.idsPerLane, 4, false, 1)
		check(t, kernel.Use(fastest))
		// A subtest stops its servers before the kernels change again.
		t.Run(string(job.config.Rule), func(t *testing.T) {
			for on, threads := range map[layout][]int{embedded: {1, 2, 7}, 1: {1}, 3: {2}} {
				for _, n := range threads {
					for _, sparse := range []bool{false, true} {
						if layoutDigest(t, on, job.config, job.bound, job.dim, job.idsPerLane, 4, sparse, n) != want {
							t.Errorf("sparse %v on %d threads, %v, differs from the plain run", sparse, n, on)
						}
					}
				}
			}
		})
	}
}

// A push of distinct ids takes a short cut, and a shorter one if they have just
// been pulled. Adding a repeat whose gradient is zero takes the long way.
func TestDistinctIDsTakeTheSameStep(t *testing.T) {
	const dim, n = 3, 1500
	for _, rule := range []optim.Config{{Rule: optim.Adam, L2: 0.1}, {Rule: optim.RowwiseAdagrad}} {
		c, r := embedded.open(t, gradmesh.Options{}), rand.New(rand.NewPCG(1, 1))
		spec := gradmesh.TableSpec{Dim: dim, Optimizer: rule, Idle: gradmesh.Replay}
		short, long := must(c.Table(ctx, "short", spec)), must(c.Table(ctx, "long", spec))
		var pulled [][]gradmesh.ID
		for step := range 20 {
			ids := make([]gradmesh.ID, n)
			for i, id := range r.Perm(n + 500*step)[:n] {
				ids[i] = gradmesh.ID(id)
			}
			if step%3 == 0 {
				slices.Sort(ids)
			}
			wantSame(t, "rows", rows(short, ids...), rows(long, ids...))
			// Often those of an earlier pull, some of whose rows have been created since.
			pulled = append(pulled, ids)
			ids, grads := pulled[max(0, step-r.IntN(3))], noise(r, n*dim)
			check(t, short.Push(ctx, ids, grads))
			check(t, long.Push(ctx, append(slices.Clone(ids), ids[0]), append(grads, make([]float32, dim)...)))
		}
		info := must(c.Save(ctx, t.TempDir(), nil))
		if a, b := info.Parameters[0].Rows, info.Parameters[1].Rows; a != b {
			t.Fatalf("one table has %d rows, and the other %d", a, b)
		}
	}
}
