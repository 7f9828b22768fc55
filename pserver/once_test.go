package pserver_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/pserver"
)

// seededFaults breaks every connection, in its requests or its replies, at a
// point from its first byte to two megabytes on: as often within a handshake
// or a header as within a block.
func seededFaults(seed uint64) func(server int) func() fault {
	return func(server int) func() fault {
		r := rand.New(rand.NewPCG(seed, uint64(server)))
		return func() fault {
			f, at := fault{requests: 2 << 20, replies: 2 << 20}, r.Int64N(1<<[]int{8, 10, 12, 19, 20, 21}[r.IntN(6)])
			if r.IntN(2) == 0 {
				f.requests = at
			} else {
				f.replies = at
			}
			return f
		}
	}
}

func TestEveryPushAppliesOnceOverBrokenConnections(t *testing.T) {
	for seed, o := range []gradmesh.Options{
		{Workers: 3, Consistency: gradmesh.Sync},
		{Workers: 3, Consistency: gradmesh.Async},
		{Workers: 3, Consistency: gradmesh.Staleness(1)},
		{Workers: 2, Consistency: gradmesh.Staleness(0)},
		{Workers: 2, Consistency: gradmesh.Sync, TLS: testnet.NewAuthority().Mutual()},
		{Workers: 1, Consistency: gradmesh.Sync},
	} {
		t.Run(fmt.Sprintf("seed %d, %d under %s", seed, o.Workers, o.Consistency), func(t *testing.T) {
			pushOverBrokenConnections(t, o, uint64(seed))
		})
	}
}

func pushOverBrokenConnections(t *testing.T, o gradmesh.Options, seed uint64) {
	const pushes, rows = 48, 64
	steps := pushes / o.Workers
	direct := newCluster(t, 2, pserver.Options{TLS: o.TLS})
	direct.tls = o.TLS
	c, proxies := direct.behindProxies(seededFaults(seed))
	clients := c.group(o)
	tensors, tables := each(clients, c.counter, "bits", threeBlocks), each(clients, c.tally, "rows", 1)

	// Each push has a bit of the tensor and some rows of the table to itself.
	check(t, together(o.Workers, func(rank int) error {
		for step := range steps {
			n := step*o.Workers + rank
			tables[rank].StartPush(c.ctx, idRange(n*rows, (n+1)*rows), filled[float32](rows, 1))
			values := filled(threeBlocks, int64(1)<<n)
			if step%4 < 3 {
				tensors[rank].StartPush(c.ctx, values)
				continue
			}
			if err := tensors[rank].PushPull(c.ctx, values, values); err != nil {
				return err
			}
			if o.Workers == 1 || o.Consistency == gradmesh.Sync {
				wantAll(t, fmt.Sprint("the reply to step ", step), values, 1<<((step+1)*o.Workers)-1)
			}
		}
		return clients[rank].WaitForAll(c.ctx)
	})...)

	reader := direct.open(gradmesh.Options{TLS: o.TLS})
	wantTensor(direct, direct.counter(reader, "bits", threeBlocks), 1<<pushes-1)
	direct.wantRows(direct.tally(reader, "rows", 1), idRange(0, pushes*rows), 1)

	cuts := proxies[0].cuts.Load() + proxies[1].cuts.Load()
	duplicates := direct.total(func(s gradmesh.ServerStatus) int64 { return s.Duplicates })
	if cuts < 10 || duplicates == 0 {
		t.Errorf("%d cuts and %d duplicates put nothing to the test", cuts, duplicates)
	}
	const parts = 3 + 2 // the blocks, and the table on each server
	if n := direct.total(func(s gradmesh.ServerStatus) int64 { return s.Remembered }); n > int64((o.Workers+1)*parts) {
		t.Errorf("the duplicate filter has %d entries for %d clients and %d parts", n, o.Workers+1, parts)
	}
}

func TestClosedClientsLeaveNothingInTheDuplicateFilter(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	for range 50 {
		client := c.open(gradmesh.Options{})
		check(t, c.counter(client, "n", 1).Push(c.ctx, []int64{1}), client.Close())
	}
	wantTensor(c, c.counter(c.open(gradmesh.Options{}), "n", 1), 50)
	// A server forgets a client just after answering its goodbye.
	for began := time.Now(); c.status().Servers[0].Remembered > 1; {
		if time.Since(began) > patient/2 { // after the whole of it, even a lost client is forgotten
			t.Fatal("the duplicate filter has entries for closed clients")
		}
	}
}

func TestWorkersWithUnequalDataCountEachExampleOnce(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		const examples = 1001
		batches := [][]gradmesh.ID{idRange(0, 1), idRange(1, examples), nil}
		c := newCluster(t, 2, pserver.Options{})
		clients := c.group(gradmesh.Options{Workers: len(batches), Consistency: mode})
		tensors, tables := each(clients, c.counter, "seen", examples), each(clients, c.tally, "rows", 1)
		check(t, together(len(clients), func(rank int) error {
			for _, example := range batches[rank] {
				seen := make([]int64, examples)
				seen[example] = 1
				row := tables[rank].StartPush(c.ctx, []gradmesh.ID{example}, []float32{1})
				if err := errors.Join(tensors[rank].Push(c.ctx, seen), row.Wait()); err != nil {
					return err
				}
			}
			return clients[rank].WaitForAll(c.ctx)
		})...)
		for rank := range clients {
			wantTensor(c, tensors[rank], 1)
			c.wantRows(tables[rank], idRange(0, examples), 1)
		}
	})
}
