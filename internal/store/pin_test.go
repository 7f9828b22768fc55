package store

import (
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/vault/vaulttest"
	"github.com/gradmesh/gradmesh/optim"
)

func TestARestoreOnAnyLayoutGoesOnFromTheCut(t *testing.T) {
	layouts := []int{0, 0, 0, 1, 1, 2, 2, 3, 5, 64}
	for i, spec := range everyKind() {
		r, v := rand.New(rand.NewPCG(uint64(i), 1)), vaulttest.InMemory()
		plain, d := deploy(t, spec, 0), deploy(t, spec, layouts[r.IntN(len(layouts))])
		for round := range 2 {
			if r.IntN(2) == 0 {
				d.keepUndo()
			}
			for range r.IntN(5) {
				seed := r.Uint64N(1000)
				plain.step(seed)
				d.step(seed)
				// Servers need not have settled at the same time.
				d.each(func(_ int, p *Part, _, _ int) {
					if round == 1 && r.IntN(3) == 0 {
						check(t, p.Settle())
					}
				})
			}
			atCut, pins, later := plain.state(), d.pin(), []uint64{r.Uint64N(1000), r.Uint64N(1000), r.Uint64N(1000), r.Uint64N(1000)}
			early := r.IntN(3)
			for _, seed := range later[:early] {
				d.step(seed)
			}
			written := make(chan error)
			go func() { written <- d.write(v, pins) }()
			for _, seed := range later[early:] {
				d.step(seed)
			}
			check(t, <-written)
			restored := restore(t, v, layouts[r.IntN(len(layouts))])
			restored.want("as restored", atCut)
			for _, seed := range later {
				plain.step(seed)
				restored.step(seed)
			}
			d.want("after it was pinned", plain.state())
			restored.want("after the same steps", plain.state())
			for _, p := range d.params {
				if copied := p.holding.store.copies.bytes; copied != 0 {
					t.Fatalf("%v: %d bytes of copies are left", spec, copied)
				}
				p.Free()
			}
			d = restored
		}
	}
}

// The shards have several pages, and their indexes grow while they are pinned.
func TestALargeTableIsWrittenWhileItChangesAndGrows(t *testing.T) {
	const rows, dim = 50_000, 32
	d, v := deploy(t, tableSpec(0, dim, optim.New(optim.Adagrad, 0.1)), 0), vaulttest.InMemory()
	p, r, ids := d.params[0].Part(0), rand.New(rand.NewPCG(1, 1)), countFrom(nil, 0, rows)
	p.param.holding.store.copies.least = 0
	push(t, p, ids, noise[float32](r, rows*dim))
	atCut, pins, written := contents(t, p, 0, 0, ids), d.pin(), make(chan error)
	grads := noise[float32](r, 5_000*dim)
	for step := range 30 {
		if step == 2 {
			go func() { written <- d.write(v, pins) }()
		}
		push(t, p, append(countFrom(nil, r.IntN(rows), 1_000), countFrom(nil, rows+step*4_000, 4_000)...), grads)
	}
	check(t, <-written)
	restored := restore(t, v, 0).params[0].Part(0)
	if !slices.Equal(sortedIDs(t, restored), ids) || !sameContents(contents(t, restored, 0, 0, ids), atCut) {
		t.Error("the checkpoint differs from the table at the cut")
	}
}

func TestSetWriteAndSaveLeaveAPinAlone(t *testing.T) {
	digest := func(d *deployment) string {
		source, release := d.params[0].Source()
		defer release()
		digest, err := modelfile.Digest(t.Context(), []modelfile.Source{source}, 2)
		check(t, err)
		return digest
	}
	for _, spec := range []param.Spec{
		tableSpec(0, 3, adamW), tableSpec(someIDs, 3, adamW), tensorSpec(param.Float32, adamW, 9), tensorSpec(param.Float32, optim.Config{Frozen: true}, 9),
	} {
		for _, set := range []bool{false, spec.Kind == param.Tensor} {
			plain, d, v := deploy(t, spec, 0), deploy(t, spec, 0), vaulttest.InMemory()
			for seed := range uint64(4) {
				plain.step(seed)
				d.step(seed)
			}
			atCut, pins, p := d.state(), d.pin(), d.params[0].Part(0)
			if digest(d) != digest(plain) {
				t.Errorf("%v: a pin changes what is saved", spec)
			}
			ones := slices.Repeat([]float32{1}, 3*someIDs)
			switch {
			case set:
				check(t, p.Take(treeOf(t, p.Form(), nil, ones[:9]), param.Set, param.Rate{}))
			case spec.Kind == param.Tensor:
				check(t, p.Write(&param.Block{To: 9, Arrays: [][]byte{param.Bytes(ones[:9])}}))
			default:
				check(t, p.Write(&param.Block{IDs: countFrom(nil, 0, someIDs), Arrays: [][]byte{param.Bytes(ones)}}))
			}
			check(t, d.write(v, pins))
			restore(t, v, 2).want("as restored", atCut)
		}
	}
}

func TestPartsAtDifferentVersionsAreRestoredAtTheHighest(t *testing.T) {
	for _, spec := range []param.Spec{tableSpec(0, 3, adamW), tableSpec(someIDs, 3, adamW), tensorSpec(param.Float32, adamW, 300_000)} {
		d, v := deploy(t, spec, 3), vaulttest.InMemory()
		d.each(func(server int, p *Part, from, to int) {
			for seed := range uint64(2 * server) {
				d.stepPart(seed, server, p, from, to)
			}
		})
		check(t, d.write(v, d.pin()))
		for _, servers := range []int{0, 2, 3} {
			restored := restore(t, v, servers)
			restored.want("as restored", d.state())
			restored.each(func(_ int, p *Part, _, _ int) {
				if p.Version() != 4 {
					t.Errorf("%v: a part is at version %d, want 4", spec, p.Version())
				}
			})
		}
	}
}

func TestStepsWaitRatherThanCopyMoreThanAQuarter(t *testing.T) {
	for _, spec := range []param.Spec{tableSpec(0, 700, sgd), tensorSpec(param.Float32, sgd, 1<<20)} {
		for _, end := range []string{"write", "release", "free"} {
			synctest.Test(t, func(t *testing.T) {
				s, ids, values := New(Options{}), []uint64(nil), make([]float32, 1<<20)
				if s.copies.least = 0; spec.Kind == param.Table {
					ids, values = countFrom(nil, 0, 1400), values[:1400*700]
				}
				stored := build(t, s, spec, nil)
				p := stored.Part(0)
				push(t, p, ids, values)
				pin, err := p.Pin()
				check(t, err)
				_, err = p.Pin()
				wantError(t, "a second pin", err, param.ErrConflict)
				taken := make(chan error, 1)
				go func() { taken <- p.Take(treeOf(t, p.Form(), ids, values), param.Update, param.Rate{}) }()
				if synctest.Wait(); len(taken) > 0 {
					t.Fatal("a step that changes everything did not wait")
				}
				check(t, p.Pull(param.Bytes(slices.Clone(values)), ids, false))
				source := stored.Pinned([]*Pin{pin})
				switch end {
				case "write":
					n := 0
					for ; len(taken) == 0; n++ {
						check(t, source.WritePiece(n, io.Discard))
						if synctest.Wait(); s.copies.bytes > s.memory.Load()/4 {
							t.Fatalf("%d bytes are copied, of %d", s.copies.bytes, s.memory.Load())
						}
					}
					if n > len(pin.pieces)*7/8 {
						t.Errorf("the step waited for %d pieces of %d", n, len(pin.pieces))
					}
					check(t, <-taken)
				case "release":
					pin.Release()
					check(t, <-taken)
				case "free":
					stored.Free()
					wantError(t, "the step", <-taken, param.ErrClosed)
				}
				pin.Release()
				wantError(t, "a writer that comes late", source.WritePiece(len(pin.pieces)-1, io.Discard), param.ErrClosed)
				if s.copies.bytes != 0 {
					t.Errorf("%d bytes of copies are left", s.copies.bytes)
				}
			})
		}
	}
}

// At a fence, a writer may still be reading a pin that is released, rewound and freed.
func TestAWriterThatLosesItsPinFailsOrIsRight(t *testing.T) {
	for round := range uint64(30) {
		spec := []param.Spec{tableSpec(0, 3, adamW), tensorSpec(param.Float32, sgd, 150_000)}[round%2]
		d, v := deploy(t, spec, 0), vaulttest.InMemory()
		d.keepUndo()
		d.step(round)
		atCut, pins := d.state(), d.pin()
		var others sync.WaitGroup
		var err error
		others.Go(func() { err = d.write(v, pins) })
		d.step(round + 1)
		if round%3 == 0 {
			others.Go(pins[0][0].Release)
		}
		d.rewind()
		d.step(round + 2)
		d.params[0].Free()
		if others.Wait(); err == nil {
			restore(t, v, 0).want("as restored", atCut)
		} else {
			wantError(t, "the writer", err, param.ErrClosed)
		}
	}
}

func TestARestoreThatDoesNotFitKeepsNothing(t *testing.T) {
	d, v := deploy(t, tableSpec(0, 700, sgd), 0), vaulttest.InMemory()
	push(t, d.params[0].Part(0), countFrom(nil, 0, 1000), make([]float32, 700_000))
	check(t, d.write(v, d.pin()))
	m, err := checkpoint.Read(t.Context(), v, checkpointName)
	check(t, err)
	s := New(Options{MaxMemory: 1 << 20})
	_, err = s.Restore(t.Context(), v, m, nil)
	if wantError(t, "restore", err, param.ErrLimit); s.memory.Load() != 0 {
		t.Errorf("%d bytes are in use", s.memory.Load())
	}
}

func TestABoundedTableIsWrittenWithOnlyTheRowsThatWerePushed(t *testing.T) {
	d, v := deploy(t, tableSpec(1e5, 4, adamW), 0), vaulttest.InMemory()
	push(t, d.params[0].Part(0), []uint64{5}, make([]float32, 4))
	check(t, d.write(v, d.pin()))
	if files, _ := v.List(t.Context(), ""); len(files) != 3 {
		t.Errorf("got %v; want a manifest, the rates and one shard", files)
	}
}

func TestNaNIsNotWritten(t *testing.T) {
	d := deploy(t, tensorSpec(param.Float32, optim.Config{Rule: optim.Add}, 1), 0)
	for range 2 {
		push(t, d.params[0].Part(0), nil, []float32{3e38})
	}
	wantError(t, "write", d.write(vaulttest.InMemory(), d.pin()), param.ErrNonFinite)
}
