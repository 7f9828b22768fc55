package pserver_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/pserver"
)

// Each worker counts its steps in a place of its own, so a pull shows everyone's.
// The last takes a step only when the others have used up their lead.
func TestNobodyRunsFurtherAheadThanTheBound(t *testing.T) {
	const workers, slow, steps = 3, 2, 40
	for _, bound := range []int{0, 1, 4} {
		t.Run(fmt.Sprint(bound), func(t *testing.T) {
			c := newCluster(t, 2, pserver.Options{})
			clients := c.group(gradmesh.Options{Workers: workers, Consistency: gradmesh.Staleness(bound)})
			clocks := each(clients, c.counter, "clocks", workers)
			observer := c.counter(c.open(gradmesh.Options{}), "clocks", workers)
			ctx, cancel := context.WithCancel(c.ctx)
			defer cancel()
			check(t, together(workers, func(rank int) error {
				defer clients[rank].Close()
				defer cancel() // so that one worker's failure ends the others' waits
				seen, tick := make([]int64, workers), make([]int64, workers)
				tick[rank] = 1
				for step := range int64(steps) {
					// A worker that is as far ahead as it may be can finish that step.
					for furthest := min(step+int64(bound)+1, steps); rank == slow; {
						if err := observer.Pull(ctx, seen); err != nil {
							return err
						}
						if slices.Max(seen) > furthest {
							return fmt.Errorf("the workers have taken %v steps", seen)
						}
						if slices.Min(seen[:slow]) == furthest {
							break
						}
					}
					if err := clocks[rank].Pull(ctx, seen); err != nil {
						return err
					}
					if seen[rank] != step || step-slices.Min(seen) > int64(bound) {
						return fmt.Errorf("worker %d read %v at its step %d", rank, seen, step)
					}
					if err := clocks[rank].Push(ctx, tick); err != nil {
						return err
					}
				}
				return clients[rank].WaitForAll(c.ctx)
			})...)
			wantTensor(c, observer, steps)
			if s := c.status().Servers; max(s[0].MaxLead, s[1].MaxLead) != uint64(bound) {
				t.Errorf("the servers saw leads of %d and %d", s[0].MaxLead, s[1].MaxLead)
			}
		})
	}
}

func TestAsyncWaitsForNobodyAndDropsWhatIsTooOld(t *testing.T) {
	const maxAge = 2
	c := newCluster(t, 2, pserver.Options{})
	clients := c.group(gradmesh.Options{Workers: 2, Consistency: gradmesh.Async, MaxAge: maxAge})
	tensors, tables := each(clients, c.counter, "n", threeBlocks), each(clients, c.tally, "rows", 1)
	ids := idRange(0, 50)
	var applied int64
	pull := func(rank int) {
		t.Helper()
		wantTensor(c, tensors[rank], applied)
		c.wantRows(tables[rank], ids, float32(applied))
	}
	push := func(rank int) {
		t.Helper()
		check(t, tensors[rank].Push(c.ctx, filled[int64](threeBlocks, 1)), tables[rank].Push(c.ctx, ids, filled[float32](len(ids), 1)))
	}
	for _, age := range []int{0, maxAge, maxAge + 1, 1} {
		pull(0)
		for range age {
			pull(1)
			push(1)
			applied++
		}
		if push(0); age <= maxAge {
			applied++
		}
	}
	pull(0)
	if n := c.total(func(s gradmesh.ServerStatus) int64 { return s.Dropped }); n != 3+2 {
		t.Errorf("%d frames were dropped; want those of one push to each parameter", n)
	}
}

func TestAPullOfFewRowsIsFreshOnEveryServer(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	table := c.tally(c.open(gradmesh.Options{Consistency: gradmesh.Async, MaxAge: 1}), "rows", 1)
	c.wantRows(table, idRange(0, 50), 0)
	for step := range 5 {
		c.wantRows(table, idRange(0, 1), float32(step))
		check(t, table.Push(c.ctx, idRange(0, 1), []float32{1}))
	}
	if n := c.total(func(s gradmesh.ServerStatus) int64 { return s.Dropped }); n != 0 {
		t.Errorf("%d frames were dropped", n)
	}
}

func TestAWorkerThatLeavesReleasesThoseWhoWait(t *testing.T) {
	for _, mode := range []gradmesh.Consistency{gradmesh.Sync, gradmesh.Staleness(0)} {
		c := newCluster(t, 2, pserver.Options{})
		clients := c.group(gradmesh.Options{Workers: 2, Consistency: mode})
		n := c.counter(clients[0], "n", threeBlocks)
		for range 3 {
			n.StartPush(c.ctx, filled[int64](threeBlocks, 1))
		}
		c.awaitWaiting()
		check(t, clients[1].Close(), clients[0].Flush(c.ctx))
		wantTensor(c, n, 3)
	}
}
