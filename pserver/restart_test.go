package pserver_test

import (
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/pserver"
)

// kill opens a worker on a cluster of one server, and returns once that has seen it die.
func (c *cluster) kill(o gradmesh.Options) {
	way, proxies := c.behindProxies(nil)
	way.open(o)
	proxies[0].kill()
	for seen := false; !seen; {
		seen = slices.ContainsFunc(c.status().Workers, func(w gradmesh.WorkerStatus) bool { return w.State == "disconnected" })
	}
}

func TestARestartedJobInheritsNothingOfTheKilledOne(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		c := newCluster(t, 1, pserver.Options{})
		first, second := gradmesh.Options{Workers: 2, Consistency: mode}, gradmesh.Options{Workers: 2, Rank: 1, Consistency: mode}
		check(t, c.open(second).Close())
		c.kill(first)

		early := c.open(first)
		n := c.counter(early, "n", 1)
		waited := make(chan error, 1)
		go func() { waited <- early.WaitForAll(c.ctx) }()
		for c.status().Servers[0].Waiting == 0 {
			if len(waited) > 0 {
				t.Fatal("it did not wait for the second worker:", <-waited)
			}
		}
		late := c.open(second)
		check(t, c.counter(late, "n", 1).Push(c.ctx, []int64{1}), late.Close(), <-waited)
		wantTensor(c, n, 1)
	})
}

func TestAReplacementMayLeaveBeforeTheOthersCome(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		c := newCluster(t, 1, pserver.Options{})
		rank := func(rank int) gradmesh.Options {
			return gradmesh.Options{Workers: 3, Rank: rank, Consistency: mode, Timeout: 3 * hasty}
		}
		stays := c.open(rank(0))
		c.kill(rank(1))
		check(t, c.open(rank(1)).Close(), stays.Close(), c.open(rank(2)).WaitForAll(c.ctx))
	})
}
