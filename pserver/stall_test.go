package pserver_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/pserver"
)

func TestAClientThatStallsHoldsNobodyUpForLong(t *testing.T) {
	t.Parallel()
	allAtOnce(t, map[string]func(*testing.T){
		"stops sending": func(t *testing.T) {
			stallInAPush(t, func(_ io.Writer, from io.Reader) { _, _ = io.Copy(io.Discard, from) })
		},
		"trickles": func(t *testing.T) {
			stallInAPush(t, func(to io.Writer, from io.Reader) {
				for err := error(nil); err == nil; time.Sleep(50 * time.Millisecond) {
					_, err = io.CopyN(to, from, 1)
				}
			})
		},
		"stops reading": stallInAPull,
	})
}

// soon ends before silence alone would end a stall.
func (c *cluster) soon() context.Context {
	ctx, cancel := context.WithTimeout(c.ctx, patient/3)
	c.t.Cleanup(cancel)
	return ctx
}

func stallInAPush(t *testing.T, stall func(to io.Writer, from io.Reader)) {
	const rows, dim = 1024, 256 // a frame larger than all of this server's room for them
	c := newCluster(t, 1, pserver.Options{MaxMemory: 16 << 20})
	way, _ := c.behindProxies(firstOnly(fault{requests: 100_000, replies: noFault.replies, afterRequests: stall}))
	table := c.tally(way.open(gradmesh.Options{}), "rows", dim)
	n := c.counter(c.open(gradmesh.Options{}), "n", threeBlocks)
	stalled := table.StartPush(c.ctx, idRange(0, rows), filled[float32](rows*dim, 1))
	c.await(func(s gradmesh.ServerStatus) int64 { return s.PeakBuffered })

	check(t, n.Push(c.soon(), make([]int64, threeBlocks)), stalled.Wait())
	c.wantRows(table, idRange(0, rows), 1)
}

// One answer to the stalled worker has all the room, and another of its own waits for that.
func stallInAPull(t *testing.T) {
	const block, pulls = 256 << 10 / 8, 800
	c := newCluster(t, 1, pserver.Options{MaxMemory: 8 << 20})
	way, _ := c.behindProxies(firstOnly(fault{
		requests: noFault.requests, replies: 100_000, afterReplies: func(io.Writer, io.Reader) { <-t.Context().Done() },
	}))
	clients := []*gradmesh.Client{way.open(gradmesh.Options{Workers: 2}), c.open(gradmesh.Options{Workers: 2, Rank: 1})}
	n, other := each(clients, c.counter, "n", block), c.counter(clients[0], "other", block/4)
	values := [][]int64{filled[int64](block, 1), filled[int64](block, 1), make([]int64, block/4)}
	n[0].StartPushPull(c.ctx, values[0], values[0])
	c.awaitWaiting()
	for range pulls {
		other.StartPull(c.ctx, values[2])
	}
	for before, now := int64(-1), int64(0); now == 0 || now != before; time.Sleep(100 * time.Millisecond) {
		before, now = now, c.status().Servers[0].Pulls
	}

	check(t, n[1].PushPull(c.soon(), values[1], values[1]), clients[0].Flush(c.ctx))
	wantAll(t, "the stalled worker's n", values[0], 2)
}
