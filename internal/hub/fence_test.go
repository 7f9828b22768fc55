package hub

import (
	"errors"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/optim"
)

// answers reads a connection up to its verdict, and returns each request's outcome.
func (c *rawClient) answers(t *testing.T) map[uint64]error {
	outcomes := map[uint64]error{}
	for {
		var head wire.Header
		check(t, c.Next(&head))
		payload := make([]byte, head.Length)
		check(t, c.Read(payload))
		switch head.Op {
		case wire.Done:
			outcomes[head.ID] = nil
		case wire.Failed:
			if outcomes[head.ID] = wire.DecodeError(payload); head.ID == 0 {
				return outcomes
			}
		}
	}
}

func TestAFenceAnswersWhatWasTakenAndNothingElse(t *testing.T) {
	h, target := serve(t, 0)
	declare(t, target, gradmesh.Options{})
	// Without the other worker, the first push is taken but waits for its values, and the second is put off.
	raw := dialRaw(t, target, wire.Team{Workers: 2, Lanes: 2, Staleness: 0}, 0)
	w, push := raw.handle("w"), pushOf(wire.Partial{Weight: 1, Values: floats(1, 1)})
	check(t, errors.Join(
		raw.Send(wire.Header{Op: wire.Push, ID: 101, Param: w, Seq: 1, Flags: wire.WantValues}, push),
		raw.Send(wire.Header{Op: wire.Push, ID: 102, Param: w, Seq: 2}, push), raw.Flush()))
	until(t, "both have come", func() bool { return h.meter.deferred.Load() == 1 })

	contents := h.Fence()
	defer contents.Free()
	got := raw.answers(t)
	if taken, answered := got[101]; !answered || taken != nil || !errors.Is(got[102], wire.ErrFenced) || !errors.Is(got[0], wire.ErrFenced) {
		t.Errorf("got %v", got)
	}
	if v, _ := contents.Versions(); v.Highest != 1 || h.meter.anyParked() || h.meter.remembered.Load() != 0 {
		t.Errorf("the versions are %+v, and something may be left of the sessions", v)
	}
}

func TestAFenceDoesNotWaitForAClientThatDoesNotRead(t *testing.T) {
	h, target := serve(t, 0)
	c, _ := declare(t, target, gradmesh.Options{})
	must(c.Tensor(ctx, "block", gradmesh.TensorSpec{Shape: []int{64 << 10}, Optimizer: optim.New(optim.SGD, 1)}))
	raw := dialRaw(t, target, alone, 0)
	block := raw.handle("block")
	const pulls = 500 // more than the sockets hold
	for id := range uint64(pulls) {
		check(t, raw.Send(wire.Header{Op: wire.Pull, ID: 100 + id, Param: block}, new(wire.Payload)))
	}
	check(t, raw.Flush())
	until(t, "answers are on their way", func() bool { return h.meter.pulls.Load() > 2 })
	h.Fence().Free()
	if h.meter.pulls.Load() >= pulls {
		t.Error("the server was never held up")
	}
}

func TestAStepThatAWorkerLeavesStaysOpenUnderAHold(t *testing.T) {
	h, target := serve(t, 0)
	_, w := declare(t, target, gradmesh.Options{Workers: 2})
	other, _ := declare(t, target, gradmesh.Options{Workers: 2, Rank: 1})
	push := w.StartPush(ctx, []float32{1, 1})
	until(t, "it waits", h.meter.anyParked)

	hold := must(h.Hold(true))
	check(t, other.Leave(ctx))
	if v := must(hold.Cut(ctx, hold.Marks, time.Minute)); v != (plan.Versions{Any: true}) || hold.Tally() != h.Tally() {
		t.Errorf("%+v is pinned, and something may have changed", v)
	}
	hold.Release()
	if check(t, push.Wait()); hold.Tally() == h.Tally() {
		t.Error("the step does not count as a change")
	}
}

func TestOnlyAHostWithAKeeperHasGenerations(t *testing.T) {
	_, target := serve(t, 0)
	if _, err := gradmesh.Open(ctx, target+"#1", gradmesh.Options{}); !errors.Is(err, wire.ErrFenced) {
		t.Errorf("a hello of generation 1: got %v", err)
	}
	if _, err := dialRaw(t, target, alone, 0).askJSON(wire.OpPlan, wire.Await{}); !errors.Is(err, param.ErrUnsupported) {
		t.Errorf("asking for a generation: got %v", err)
	}
}
