package pserver_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/pserver"
)

var modesThatWait = []gradmesh.Consistency{gradmesh.Sync, gradmesh.Staleness(0)}

func TestAMissingWorkerIsNamed(t *testing.T) {
	t.Parallel()
	absences := map[string]func(c *cluster, o gradmesh.Options){
		"never there": func(*cluster, gradmesh.Options) {},
		"idle":        func(c *cluster, o gradmesh.Options) { c.open(o) },
	}
	for name, die := range deaths {
		absences[name] = func(c *cluster, o gradmesh.Options) {
			way, proxies := c.behindProxies(nil)
			way.open(o)
			for _, p := range proxies {
				die(p)
			}
		}
	}
	cases := map[string]func(*testing.T){}
	for name, absent := range absences {
		for _, mode := range modesThatWait {
			cases[name+" "+string(mode)] = func(t *testing.T) {
				c := newCluster(t, 2, pserver.Options{})
				o := gradmesh.Options{Workers: 3, Rank: 2, Consistency: mode, Timeout: hasty}
				absent(c, o)
				var clients []*gradmesh.Client
				for o.Rank = range 2 {
					clients = append(clients, c.open(o))
				}
				n := each(clients, c.counter, "n", 1)
				for _, err := range together(2, func(rank int) error {
					if err := n[rank].Push(c.ctx, []int64{1}); err != nil {
						return err
					}
					return n[rank].Pull(c.ctx, []int64{0})
				}) {
					wantError(t, err, gradmesh.ErrUnavailable, "worker 2")
				}
			}
		}
	}
	allAtOnce(t, cases)
}

func TestEveryCallThatWaitsForAMissingWorkerEnds(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T){}
	for _, mode := range modesThatWait {
		cases[string(mode)] = func(t *testing.T) {
			c := newCluster(t, 1, pserver.Options{})
			n := c.counter(c.open(gradmesh.Options{Workers: 2, Consistency: mode, Timeout: hasty}), "n", 1)
			ctx, cancel := context.WithTimeout(c.ctx, patient/2)
			defer cancel()
			calls := []*gradmesh.Call{
				n.StartPush(ctx, []int64{1}), n.StartPull(ctx, []int64{0}), n.StartPull(ctx, []int64{0}),
				n.StartPush(ctx, []int64{1}), n.StartPull(ctx, []int64{0}),
			}
			for i, call := range calls {
				// Under sync only pushes wait for others. Otherwise all but the first call do.
				if mode == gradmesh.Sync && i%3 == 0 || mode != gradmesh.Sync && i > 0 {
					wantError(t, call.Wait(), gradmesh.ErrUnavailable, "worker 1")
				} else {
					check(t, call.Wait())
				}
			}
		}
	}
	allAtOnce(t, cases)
}

func TestWaitingForAllNamesAWorkerThatNeverCame(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, pserver.Options{})
	client := c.open(gradmesh.Options{Workers: 2, Consistency: gradmesh.Async, Timeout: hasty})
	wantError(t, client.WaitForAll(c.ctx), gradmesh.ErrUnavailable, "worker 1")
}

func TestAMissingServerIsNamed(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T){"never there": func(t *testing.T) {
		c, nobody := newCluster(t, 1, pserver.Options{}), testnet.Reserve(t)
		_, err := gradmesh.Open(c.ctx, c.target()+","+nobody, gradmesh.Options{Timeout: hasty})
		wantError(t, err, gradmesh.ErrUnavailable, nobody)
	}}
	for name, die := range deaths {
		cases[name] = func(t *testing.T) {
			c, proxies := newCluster(t, 2, pserver.Options{}).behindProxies(nil)
			n := c.counter(c.open(gradmesh.Options{Timeout: hasty}), "n", threeBlocks)
			die(proxies[1])
			wantError(t, n.Push(c.ctx, make([]int64, threeBlocks)), gradmesh.ErrUnavailable, proxies[1].address)
		}
	}
	allAtOnce(t, cases)
}

func TestTheLongestTimeoutIsNoShortOne(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	n := each(c.group(gradmesh.Options{Workers: 2, Timeout: math.MaxInt64}), c.counter, "n", 1)
	check(t, together(2, func(rank int) error { return n[rank].Push(c.ctx, []int64{1}) })...)
}

func TestARestartedServerIsAnErrorNotAFreshModel(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	address := testnet.Reserve(t)
	second := c.start(address, pserver.Options{})
	client := c.open(gradmesh.Options{})
	n, table := c.counter(client, "n", threeBlocks), c.tally(client, "rows", 1)
	values := filled[int64](threeBlocks, 1)
	check(t, n.Push(c.ctx, values), second.Close())
	c.start(address, pserver.Options{})

	wantError(t, n.Pull(c.ctx, values), gradmesh.ErrUnavailable, address, "restarted")
	wantError(t, table.Push(c.ctx, idRange(0, 50), make([]float32, 50)), gradmesh.ErrUnavailable, address, "restarted")

	// Nor may a newcomer take the half that is left for the whole.
	late, err := gradmesh.Open(c.ctx, c.target(), gradmesh.Options{Timeout: patient})
	if err == nil {
		defer late.Close()
		if n, err = gradmesh.DeclareTensor(c.ctx, late, "n", gradmesh.TensorSpecOf[int64]{Shape: n.Shape(), Optimizer: add}); err == nil {
			err = n.Pull(c.ctx, values)
		}
	}
	if !errors.Is(err, gradmesh.ErrUnavailable) && !errors.Is(err, gradmesh.ErrConflict) && !errors.Is(err, gradmesh.ErrNotFound) {
		t.Errorf("a newcomer got %v", err)
	}
}

func TestServersInAnotherOrderAreRefused(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	c.counter(c.open(gradmesh.Options{}), "n", 1)
	for _, target := range []string{c.addresses[1] + "," + c.addresses[0], c.addresses[0]} {
		_, err := gradmesh.Open(c.ctx, target, gradmesh.Options{})
		wantError(t, err, gradmesh.ErrConflict)
	}
}

func TestContextsCancelEveryWait(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	clients := c.group(gradmesh.Options{Workers: 2})
	n := each(clients, c.counter, "n", threeBlocks)
	if chosen, err := clients[1].BeginInit(c.ctx); !chosen {
		t.Fatal("the first to ask was not chosen:", err)
	}
	nobody, loner := testnet.Reserve(t), c.open(gradmesh.Options{})

	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	push := n[0].StartPush(ctx, filled[int64](threeBlocks, 1))
	pull := n[0].StartPull(ctx, make([]int64, threeBlocks))
	waits := []func() error{
		push.Wait,
		pull.Wait,
		func() error { _, err := loner.BeginInit(ctx); return err },
		func() error { _, err := gradmesh.Open(ctx, nobody, gradmesh.Options{}); return err },
		func() error { _, err := gradmesh.ReadStatus(ctx, nobody, gradmesh.Options{}); return err },
	}
	errs := make(chan []error, 1)
	go func() { errs <- together(len(waits), func(i int) error { return waits[i]() }) }()
	c.awaitWaiting()
	cancel()
	for _, err := range <-errs {
		wantError(t, err, context.Canceled)
	}
}
