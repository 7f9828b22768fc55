package gradmesh_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
)

func TestLanesAreDealtOutOnlyUnderSync(t *testing.T) {
	for consistency, want := range map[gradmesh.Consistency][]int{
		gradmesh.Sync: {0, 1, 1, 2, 2, 4}, gradmesh.Async: {0, 4, 0, 4, 0, 4},
	} {
		workers, _ := layout(1).hire(t, gradmesh.Options{Workers: 3, Consistency: consistency})
		var got []int
		for _, c := range workers {
			first, end := c.Lanes()
			got = append(got, first, end)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: the workers have the lanes %v, want %v", consistency, got, want)
		}
	}
}

func TestRefusedPartialFailsOneSharedStep(t *testing.T) {
	workers, _ := layout(2).hire(t, gradmesh.Options{Workers: 2, Lanes: 8})
	spec, one := gradmesh.TensorSpec{Shape: []int{1}, Optimizer: descend}, []float32{1}
	careless, other := must(workers[0].Tensor(ctx, "w", spec)), must(workers[1].Tensor(ctx, "w", spec))
	waiting := other.StartPush(ctx, one)
	check(t, careless.PushPartial(ctx, lane(0, 1), one, nil))
	wantError(t, careless.PushPartial(ctx, lane(1, 1), []float32{float32(math.NaN())}, nil), gradmesh.ErrNonFinite)
	wantError(t, waiting.Wait(), gradmesh.ErrNonFinite, `push "w": step 0`)

	// Neither the failed step's other lanes nor a stray partial harm the next step.
	wantError(t, careless.PushPartial(ctx, lane(2, 1), one, nil), gradmesh.ErrNonFinite, "step 0")
	wantError(t, careless.PushPartial(ctx, gradmesh.Partial{Step: 9, Lanes: 1}, one, nil), gradmesh.ErrStep)
	wantSame(t, "the next steps", []uint64{careless.Step(), other.Step()}, []uint64{1, 1})
	other.StartPush(ctx, []float32{10})
	check(t, careless.Push(ctx, []float32{100}))
	wantSame(t, "value", values(other), []float32{-110})
}

func TestSetIsNoPartOfTheWorkersSteps(t *testing.T) {
	workers, _ := layout(2).hire(t, gradmesh.Options{Workers: 3, Lanes: 8})
	var tensors []*gradmesh.Tensor
	for _, c := range workers {
		w, _ := counters(c)
		tensors = append(tensors, w)
	}
	for _, start := range []float32{10, 20} {
		check(t, tensors[1].Set(ctx, all(big, start)))
		workers.each(t, func(rank int, _ *gradmesh.Client) error { return tensors[rank].Push(ctx, ones) })
		wantSame(t, "after a step", values(tensors[0]), all(big, start+3))
	}
}

func TestCancelledPushEndsItsWaitForOthers(t *testing.T) {
	workers, _ := layout(2).hire(t, gradmesh.Options{Workers: 2})
	w, _ := counters(workers[0])
	brief, cancel := context.WithCancel(ctx)
	grad := slices.Clone(ones)
	push, pull := w.StartPushPull(brief, grad, grad), w.StartPull(brief, make([]float32, big))
	cancel()
	wantError(t, push.Wait(), context.Canceled, `push and pull "w": step 0`)
	wantError(t, pull.Wait(), context.Canceled, `pull "w"`)
	clear(grad) // it is ours again, as the race detector can tell

	// The push keeps its place in its step, and a digest waits for that.
	other, _ := counters(workers[1])
	closing := other.StartPush(ctx, ones)
	digest := must(workers[0].Digest(ctx))
	if check(t, closing.Wait()); digest != must(workers[1].Digest(ctx)) {
		t.Error("a digest overtook a cancelled push")
	}
	wantSame(t, "the step", values(w), all(big, 2))

	check(t, workers[1].Leave(ctx))
	check(t, w.PushPull(ctx, grad, ones))
	wantSame(t, "the next step", grad, all(big, 3))
}

func TestWaitingInSlicesCountsAsWaitingForOthers(t *testing.T) {
	workers, _ := layout(1).hire(t, gradmesh.Options{Workers: 2})
	_, first := counters(workers[0])
	_, second := counters(workers[1])
	push := first.StartPush(ctx, nil, nil)
	wantError(t, errorOf(workers[0].Find(ctx, "x")), gradmesh.ErrNotFound) // so the push has arrived
	if push.WaitFor(20 * time.Millisecond) {
		t.Fatal("a push is done before its step")
	}
	check(t, second.Push(ctx, nil, nil))
	<-push.Done()
	if done, s := push.WaitFor(0), workers[0].Stats(); !done || s.Waiting < 20*time.Millisecond {
		t.Errorf("done is %v, with %+v", done, s)
	}
}
