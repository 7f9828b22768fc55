package gradmesh_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// counters returns a tensor of several blocks and a table, which add what is pushed.
func counters(c *gradmesh.Client) (*gradmesh.Tensor, *gradmesh.Table) {
	add := optim.Config{Rule: optim.Add}
	return must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{big}, Optimizer: add})),
		must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: add}))
}

var (
	ones    = slices.Repeat([]float32{1}, big)
	someIDs = []gradmesh.ID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
)

func all(n int, value float32) []float32 { return slices.Repeat([]float32{value}, n) }

func TestStartedCallsTakeEffectInOrder(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		const rounds = 4
		c := on.open(t, gradmesh.Options{Lanes: 2})
		w, table := counters(c)
		w.SetPriority(1)
		var pulled, pushPulled, pulledRows [rounds][]float32
		var calls []*gradmesh.Call
		for i := range rounds {
			pulled[i], pushPulled[i], pulledRows[i] = make([]float32, big), make([]float32, big), make([]float32, len(someIDs))
			for lane := range 2 {
				calls = append(calls,
					w.StartPushPartial(ctx, gradmesh.Partial{Step: w.Step(), FirstLane: lane, Lanes: 1}, ones, nil),
					table.StartPushPartial(ctx, gradmesh.Partial{Step: table.Step(), FirstLane: lane, Lanes: 1}, someIDs, ones[:len(someIDs)], nil))
			}
			calls = append(calls,
				w.StartPull(ctx, pulled[i]), w.StartPush(ctx, ones), w.StartPushPull(ctx, pushPulled[i], ones),
				table.StartPull(ctx, pulledRows[i], someIDs), table.StartPush(ctx, someIDs, ones[:len(someIDs)]))
		}
		check(t, c.Flush(ctx))
		for _, call := range calls {
			select {
			case <-call.Done():
			default:
				t.Fatal("a call outlasted Flush")
			}
		}
		for i := range rounds {
			wantSame(t, "pull", pulled[i], all(big, float32(4*i+2)))
			wantSame(t, "push and pull", pushPulled[i], all(big, float32(4*i+4)))
			wantSame(t, "rows", pulledRows[i], all(len(someIDs), float32(3*i+2)))
		}
	})
}

func TestEachErrorIsReportedOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{big}, Optimizer: optim.Config{Rule: optim.Add}}))
		table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: descend, Reduce: gradmesh.Mean}))
		// Only the store can refuse this push, so on servers it fails after it has started.
		overflow := func() *gradmesh.Call {
			return table.StartPushPartial(ctx, gradmesh.Partial{Step: table.Step(), Lanes: 1, Weight: 0.5}, []gradmesh.ID{1}, []float32{3e38}, nil)
		}
		wantError(t, overflow().Wait(), gradmesh.ErrNonFinite, `push "t": step 0`)
		heard := make(chan error)
		overflow().Then(func(err error) { heard <- err })
		check(t, c.Flush(ctx))
		wantError(t, <-heard, gradmesh.ErrNonFinite)

		// A callback may use the client, even to wait for it.
		w.StartPush(ctx, ones).Then(func(err error) { heard <- errors.Join(err, w.Push(ctx, ones), c.Flush(ctx)) })
		check(t, <-heard)
		wantSame(t, "after the callback", values(w), all(big, 2))

		w.StartPull(ctx, nil)
		overflow()
		wantError(t, c.Flush(ctx), gradmesh.ErrShape, `pull "w"`, "1 more")
		check(t, c.Flush(ctx))
		overflow()
		wantError(t, c.Close(), gradmesh.ErrNonFinite, `push "t"`)
	})
}

func TestSaveWaitsForPushesAndHoldsNewOnesBack(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c, dir := on.open(t, gradmesh.Options{}), t.TempDir()
		w, _ := counters(c)
		var stop atomic.Bool
		var pusher sync.WaitGroup
		defer pusher.Wait()
		defer stop.Store(true)
		pusher.Go(func() {
			for !stop.Load() {
				must(0, w.Push(ctx, ones))
			}
		})
		for i := range uint64(4) {
			w.StartPush(ctx, ones)
			saved, loaded := must(c.Save(ctx, dir, nil)), embedded.open(t, gradmesh.Options{})
			if saved.Step <= i {
				t.Errorf("step %d was saved after %d pushes", saved.Step, i+1)
			}
			must(loaded.Load(ctx, dir))
			wantSame(t, "saved", values(must(loaded.FindTensor(ctx, "w"))), all(big, float32(saved.Step)))
		}
	})
}

func TestCloseEndsEveryLoop(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		w, table := counters(c)
		must(c.BeginInit(ctx))
		dst := make([]float32, big)
		var running, ended sync.WaitGroup
		for _, call := range []func() error{
			func() error { return w.Push(ctx, ones) },
			func() error { return w.StartPull(ctx, dst).Wait() },
			func() error { return table.Push(ctx, someIDs, ones[:len(someIDs)]) },
			func() error { return errorOf(c.Digest(ctx)) },
		} {
			running.Add(1)
			ended.Go(func() {
				err := call()
				for running.Done(); err == nil; {
					err = call()
				}
				if !errors.Is(err, gradmesh.ErrClosed) {
					t.Errorf("a call ended with %v", err)
				}
			})
		}
		ended.Go(func() {
			if _, err := c.BeginInit(ctx); !errors.Is(err, gradmesh.ErrClosed) {
				t.Errorf("the wait for FinishInit ended with %v", err)
			}
		})
		running.Wait()
		check(t, c.Close())
		ended.Wait()
	})
}

func TestOneGoroutineIsChosenToInitialise(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		var chosen, seen [6]float32
		var wg sync.WaitGroup
		for i := range seen {
			wg.Go(func() {
				if must(c.BeginInit(ctx)) {
					chosen[i] = 1
					w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: descend}))
					must(0, errors.Join(w.Set(ctx, []float32{float32(i)}), c.FinishInit(ctx)))
				}
				seen[i] = values(must(c.FindTensor(ctx, "w")))[0]
			})
		}
		wg.Wait()
		wantSame(t, "the values seen", seen[:], all(len(seen), seen[0]))
		chosen[int(seen[0])]--
		wantSame(t, "the others chosen", chosen[:], all(len(seen), 0))
	})
}

func TestStatsAddUpWorkAndBlockedTime(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		w, _ := counters(c)
		c.Record(gradmesh.Work{Steps: 1, Examples: 10, Data: 1, Forward: 2, Backward: 3})
		c.Record(gradmesh.Work{Steps: 1, Examples: 5, Data: 1, Forward: 2, Backward: 3})
		check(t, w.Push(ctx, ones))
		if s := c.Stats(); s.Push <= 0 || s.Pull != 0 || s.State != "active" {
			t.Errorf("after a push: %+v", s)
		}
		values(w)
		check(t, c.WaitForAll(ctx))
		s, work := c.Stats(), gradmesh.Work{Steps: 2, Examples: 15, Data: 2, Forward: 4, Backward: 6}
		if s.Work != work || s.Pull <= 0 || s.State != "left" || (min(s.Sent, s.Received) >= 4*big) != (on != embedded) {
			t.Errorf("at the end: %+v", s)
		}
	})
}

func TestEmbeddedCallsAllocateNothing(t *testing.T) {
	w := must(embedded.open(t, gradmesh.Options{Lanes: 2}).Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{64}, Optimizer: descend}))
	dst := make([]float32, 64)
	// Under the race detector a sync.Pool drops some of what it is given, so the least is what counts.
	least := 1.0
	for range 100 {
		least = min(least, testing.AllocsPerRun(1, func() {
			for lane := range 2 {
				must(0, w.PushPartial(ctx, gradmesh.Partial{Step: w.Step(), FirstLane: lane, Lanes: 1}, ones[:64], nil))
			}
			must(0, w.Pull(ctx, dst))
		}))
	}
	if least > 0 {
		t.Error("every step allocates")
	}
}
