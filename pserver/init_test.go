package pserver_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

func startingAt(value int64) gradmesh.TensorSpecOf[int64] {
	return gradmesh.TensorSpecOf[int64]{Shape: []int{threeBlocks}, Values: filled(threeBlocks, value), Optimizer: add}
}

// initialise has the clients elect one to give the tensor "w" its index, plus
// one. It requires that exactly one is chosen, and that all then see its values.
func initialise(c *cluster, clients []*gradmesh.Client) {
	c.t.Helper()
	var chosen, value atomic.Int64
	check(c.t, together(len(clients), func(i int) error {
		mine, err := clients[i].BeginInit(c.ctx)
		if mine {
			chosen.Add(1)
			value.Store(int64(i + 1))
			_, err = gradmesh.DeclareTensor(c.ctx, clients[i], "w", startingAt(int64(i+1)))
			err = errors.Join(err, clients[i].FinishInit(c.ctx))
		}
		if err != nil {
			return err
		}
		w, err := gradmesh.FindTensor[int64](c.ctx, clients[i], "w")
		if err != nil {
			return err
		}
		values := make([]int64, threeBlocks)
		err = w.Pull(c.ctx, values)
		wantAll(c.t, fmt.Sprint("client ", i, "'s w"), values, value.Load())
		return err
	})...)
	if chosen.Load() != 1 {
		c.t.Errorf("%d clients were chosen", chosen.Load())
	}
}

// loners opens clients that form no group.
func (c *cluster) loners(n int) (clients []*gradmesh.Client) {
	for range n {
		clients = append(clients, c.open(gradmesh.Options{}))
	}
	return clients
}

func TestExactlyOneClientIsChosenToInitialise(t *testing.T) {
	c := newCluster(t, 3, pserver.Options{})
	initialise(c, append(c.loners(8), c.group(gradmesh.Options{Workers: 8})...))
	if chosen, err := c.open(gradmesh.Options{}).BeginInit(c.ctx); chosen || err != nil {
		t.Errorf("a latecomer got %v, %v", chosen, err)
	}
}

func TestRacingDeclarationsLeaveOneClientsValues(t *testing.T) {
	c := newCluster(t, 3, pserver.Options{})
	clients := c.loners(6)
	for round := range 5 {
		seen := make([][]int64, len(clients))
		check(t, together(len(clients), func(i int) error {
			w, err := gradmesh.DeclareTensor(c.ctx, clients[i], fmt.Sprint("w", round), startingAt(int64(i+1)))
			if err != nil {
				return err
			}
			seen[i] = make([]int64, threeBlocks)
			return w.Pull(c.ctx, seen[i])
		})...)
		for _, values := range seen {
			wantAll(t, "w", values, max(seen[0][0], 1))
		}
	}
}

func TestAnotherIsChosenWhenTheChosenOneDies(t *testing.T) {
	t.Parallel()
	ends := map[string]func(*gradmesh.Client, []*proxy){"closed": func(c *gradmesh.Client, _ []*proxy) { c.Close() }}
	for name, die := range deaths {
		ends[name] = func(_ *gradmesh.Client, proxies []*proxy) {
			for _, p := range proxies {
				die(p)
			}
		}
	}
	cases := map[string]func(*testing.T){}
	for name, end := range ends {
		cases[name] = func(t *testing.T) {
			c := newCluster(t, 2, pserver.Options{})
			way, proxies := c.behindProxies(nil)
			first := way.open(gradmesh.Options{Timeout: hasty})
			if chosen, err := first.BeginInit(c.ctx); !chosen {
				t.Fatal("the only client was not chosen:", err)
			}
			_, err := gradmesh.DeclareTensor(c.ctx, first, "w", startingAt(-1))
			check(t, err, c.tally(first, "rows", 1).Push(c.ctx, idRange(0, 50), filled[float32](50, 1)))
			end(first, proxies)

			others := c.loners(3)
			initialise(c, others)
			_, err = others[0].FindTable(c.ctx, "rows")
			wantError(t, err, gradmesh.ErrNotFound, "rows")
			c.wantRows(c.tally(others[0], "rows", 2), idRange(0, 50), 0)
		}
	}
	allAtOnce(t, cases)
}

func TestNoPushIsLostAfterAFinishThatOnlySeemedToFail(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	way, proxies := c.behindProxies(nil)
	first := way.open(gradmesh.Options{})
	if chosen, err := first.BeginInit(c.ctx); !chosen {
		t.Fatal("the only client was not chosen:", err)
	}
	check(t, c.counter(first, "n", 1).Set(c.ctx, []int64{5}))
	proxies[0].mute.Store(true)
	ctx, cancel := context.WithCancel(c.ctx)
	finished := make(chan error)
	go func() { finished <- first.FinishInit(ctx) }()
	seen := c.counter(c.open(gradmesh.Options{}), "n", 1) // so the finish has got through
	cancel()
	wantError(t, <-finished, context.Canceled)
	proxies[0].mute.Store(false)

	check(t, c.counter(first, "n", 1).Push(c.ctx, []int64{1}))
	wantTensor(c, seen, 6)
}

func TestADeclarationCutShortLeavesNoValues(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, pserver.Options{})
	// The second server gets the declaration, and never a whole block.
	way, _ := c.behindProxies(func(server int) func() fault {
		return func() fault { return []fault{noFault, {requests: 700, replies: noFault.replies}}[server] }
	})
	first := way.open(gradmesh.Options{Timeout: hasty})
	_, err := gradmesh.DeclareTensor(c.ctx, first, "w", startingAt(-1))
	wantError(t, err, gradmesh.ErrUnavailable)
	first.Close()

	w, err := gradmesh.DeclareTensor(c.ctx, c.open(gradmesh.Options{}), "w", startingAt(7))
	check(t, err)
	wantTensor(c, w, 7)
}

func TestAnotherSpecIsAnErrorThatShowsBoth(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	clients := c.loners(2)
	_, err := clients[0].Tensor(c.ctx, "w", gradmesh.TensorSpec{Shape: []int{123}, Optimizer: optim.New(optim.SGD, 1)})
	check(t, err)
	_, err = clients[1].Tensor(c.ctx, "w", gradmesh.TensorSpec{Shape: []int{456}, Optimizer: optim.New(optim.Adam, 1)})
	wantError(t, err, gradmesh.ErrConflict, "123", "456", "sgd", "adam")
	_, err = gradmesh.FindTensor[float64](c.ctx, clients[1], "w")
	wantError(t, err, gradmesh.ErrType, "float32", "float64")
	_, err = clients[1].FindTensor(c.ctx, "nothing")
	wantError(t, err, gradmesh.ErrNotFound, "nothing")
}
