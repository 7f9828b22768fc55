package hub

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/optim"
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve is package pserver in brief, for tests that reach into the hub.
func serve(t *testing.T, maxMemory int64) (*Hub, string) {
	h, l := New(Options{Threads: 1, MaxMemory: maxMemory, Logger: slog.New(slog.DiscardHandler)}), must(net.Listen("tcp", "127.0.0.1:0"))
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			tasks.Go(func() {
				if conn, err := wire.Accept(conn, wire.Security{}); err == nil {
					h.Serve(conn)
				}
			})
		}
	})
	t.Cleanup(func() {
		h.Stop()
		check(t, l.Close())
		tasks.Wait()
		h.Close()
	})
	return h.current.Load(), l.Addr().String()
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting until", what)
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

const (
	crowd       = 256
	crowdValues = 2 * 64 << 10 // two blocks, so 128 MiB from the whole crowd
	crowdMemory = 32 << 20     // of which an eighth may be held, and as much again be in transit
)

func gather(t *testing.T, target string, consistency gradmesh.Consistency, spec gradmesh.TensorSpec) (tensors []*gradmesh.Tensor) {
	for rank := range crowd {
		c := must(gradmesh.Open(ctx, target, gradmesh.Options{Workers: crowd, Rank: rank, Consistency: consistency, Threads: 1}))
		t.Cleanup(func() { check(t, c.Close()) })
		tensors = append(tensors, must(c.Tensor(ctx, "w", spec)))
	}
	return tensors
}

func wantBounded(t *testing.T, h *Hub, heapBefore int64) {
	t.Helper()
	// The server's own count, and the collector's, which has the clients in it too.
	counted, grown := h.memory.peak.Load(), liveHeap()-heapBefore
	t.Logf("%d clients: %d KiB in buffers at most, and the heap has grown by %d KiB", crowd, counted>>10, grown>>10)
	if counted > crowdMemory/2 || grown > crowdMemory/2 {
		t.Error("that is not bounded")
	}
}

func TestAStalledServerHoldsACrowdBack(t *testing.T) {
	h, target := serve(t, crowdMemory)
	tensors := gather(t, target, gradmesh.Async, gradmesh.TensorSpec{Shape: []int{crowdValues}, Optimizer: optim.Config{Rule: optim.Add}})
	ones, heap := slices.Repeat([]float32{1}, crowdValues), liveHeap()
	var calls []*gradmesh.Call
	func() {
		h.eachUnit(func(u *unit) { u.mu.Lock() })
		defer h.eachUnit(func(u *unit) { u.mu.Unlock() })
		for _, w := range tensors {
			calls = append(calls, w.StartPush(ctx, ones), w.StartPush(ctx, ones))
		}
		until(t, "nearly all wait for memory", func() bool { return h.memory.queued.Load() > crowd*9/10 })
		wantBounded(t, h, heap)
	}()
	for _, call := range calls {
		check(t, call.Wait())
	}
	wantBounded(t, h, heap)
	check(t, tensors[0].Pull(ctx, ones))
	if slices.Min(ones) != 2*crowd || slices.Max(ones) != 2*crowd {
		t.Errorf("the values are %v to %v, want %d", slices.Min(ones), slices.Max(ones), 2*crowd)
	}
}

// Every other worker comes first, so that no two partials can be added up.
func TestACrowdInOneStepIsPutOffAndGivesTheSameBits(t *testing.T) {
	h, target := serve(t, crowdMemory)
	spec := gradmesh.TensorSpec{Shape: []int{crowdValues}, Optimizer: optim.New(optim.Adam, 0.1), Reduce: gradmesh.Mean}
	tensors, r := gather(t, target, gradmesh.Sync, spec), rand.New(rand.NewPCG(1, 1))
	noise := make([]float32, crowdValues+crowd)
	for i := range noise {
		noise[i] = float32(r.NormFloat64())
	}
	heap := liveHeap()
	var pushes errgroup.Group
	for first := 1; first >= 0; first-- {
		for rank := first; rank < crowd; rank += 2 {
			pushes.Go(tensors[rank].StartPush(ctx, noise[rank:][:crowdValues]).Wait)
		}
		if first == 1 {
			until(t, "half have pushed", func() bool { return h.meter.pushes.Load()+h.meter.deferred.Load() == crowd })
			wantBounded(t, h, heap)
		}
	}
	check(t, pushes.Wait())
	wantBounded(t, h, heap)

	alone := must(gradmesh.Open(ctx, "", gradmesh.Options{Lanes: crowd}))
	defer alone.Close()
	w := must(alone.Tensor(ctx, "w", spec))
	for lane := range crowd {
		check(t, w.PushPartial(ctx, gradmesh.Partial{FirstLane: lane, Lanes: 1, Weight: 1}, noise[lane:][:crowdValues], nil))
	}
	watcher := must(gradmesh.Open(ctx, target, gradmesh.Options{}))
	defer watcher.Close()
	if got, want := must(watcher.Digest(ctx)), must(alone.Digest(ctx)); got != want {
		t.Errorf("the digest is %s, but in one process %s", got, want)
	}
	until(t, "all is given back", func() bool { return h.memory.total.Load() == 0 })
}
