package store

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

func (d *deployment) keepUndo() {
	for _, p := range d.params {
		p.KeepUndo()
	}
	d.each(func(_ int, p *Part, _, _ int) {
		if t, ok := p.body.(*table); ok {
			t.settleEvery = 3
		}
	})
}

func (d *deployment) rewind() { d.each(func(_ int, p *Part, _, _ int) { check(d, p.Rewind()) }) }

func TestAStepThatIsUndoneLeavesNoTrace(t *testing.T) {
	for i, spec := range everyKind() {
		r := rand.New(rand.NewPCG(uint64(i), 0))
		plain, undone := deploy(t, spec, 0), deploy(t, spec, r.IntN(4))
		undone.keepUndo()
		for range 5 {
			before, seed := plain.state(), r.Uint64N(1000)
			for _, seed := range []uint64{r.Uint64N(1000), seed} {
				undone.step(seed)
				undone.rewind()
				undone.want("after a rewind", before)
			}
			plain.step(seed)
			undone.step(seed)
		}
		undone.want("in the end", plain.state())
	}
}

func TestOnlyTheLastStepCanBeUndone(t *testing.T) {
	stored := build(t, New(Options{MaxMemory: 1 << 20}), tableSpec(0, 1, adamW), nil)
	p, ids, one := stored.Part(0), []uint64{7}, []float32{1}
	wantUndo := func(p *Part, after string, want bool) {
		t.Helper()
		version := p.Version()
		if can, err := p.CanRewind(), p.Rewind(); can != want || (err == nil) != want || (p.Version() < version) != want {
			t.Errorf("after %s: CanRewind is %v, and Rewind from %d to %d gives %v", after, can, version, p.Version(), err)
		}
	}
	push(t, p, ids, one)
	stored.KeepUndo()
	wantUndo(p, "a step that was not logged", false)
	before := contents(t, p, 0, 0, ids)
	push(t, p, ids, one)
	wantError(t, "too many rows", p.Take(treeOf(t, p.Form(), countFrom(nil, 0, 1e5), make([]float32, 1e5)), param.Update, param.Rate{}), param.ErrLimit)
	wantUndo(p, "a step, and one that was refused", true)
	if !sameContents(contents(t, p, 0, 0, ids), before) || !slices.Equal(sortedIDs(t, p), ids) {
		t.Error("the refused step spoiled the undo")
	}
	wantUndo(p, "a rewind", false)
	push(t, p, ids, one)
	check(t, p.Settle())
	wantUndo(p, "settling", false)
	push(t, p, ids, one)
	check(t, p.Write(before))
	wantUndo(p, "a write", false)

	stored = build(t, New(Options{}), tensorSpec(param.Float32, sgd, 1), nil)
	stored.KeepUndo()
	push(t, stored.Part(0), nil, one)
	check(t, stored.Part(0).Take(treeOf(t, stored.Part(0).Form(), nil, one), param.Set, param.Rate{}))
	wantUndo(stored.Part(0), "a set", false)
	push(t, stored.Part(0), nil, one)
	stored.Free()
	wantUndo(stored.Part(0), "freeing", false)
}

func TestAPullBeforeARewindDoesNotMisleadTheNextStep(t *testing.T) {
	stored := build(t, New(Options{}), tableSpec(0, 1, sgd), nil)
	stored.KeepUndo()
	p, ids := stored.Part(0), []uint64{7}
	push(t, p, ids, []float32{1})
	pull(t, p, ids)
	check(t, p.Rewind())
	push(t, p, ids, []float32{2})
	if got := pull(t, p, ids); got[0] != -2 {
		t.Errorf("got %v, want -2", got)
	}
}

// A small index has few buckets, so its ids often spill, and wrap around its end.
func TestAnIndexSurvivesManyRemovals(t *testing.T) {
	s := New(Options{})
	stored := build(t, s, tableSpec(0, 1, optim.Config{Rule: optim.Add}), &param.Share{First: 0, End: 1})
	stored.KeepUndo()
	p, r, all := stored.Part(0), rand.New(rand.NewPCG(1, 1)), idsIn(param.Share{First: 0, End: 1}, countFrom(nil, 0, 20_000))
	want := make([]float32, len(all))
	for round := range 3000 {
		picks := r.Perm(len(all))[:r.IntN(8)]
		var ids []uint64
		for _, i := range picks {
			ids = append(ids, all[i])
		}
		_, rows, _ := s.Usage()
		if push(t, p, ids, slices.Repeat([]float32{1}, len(ids))); round%100 == 99 {
			for _, i := range picks {
				want[i]++
			}
			continue
		}
		check(t, p.Rewind())
		if slices.ContainsFunc(p.body.(*table).shards[0].buckets, func(b bucket) bool { return b.spilled && b.used < bucketSlots }) {
			t.Fatalf("round %d: searches go on past a bucket that has room", round)
		}
		if _, now, _ := s.Usage(); now != rows || !slices.Equal(pull(t, p, all), want) {
			t.Fatalf("round %d: %d rows, want %d; or other values", round, now, rows)
		}
	}
}
