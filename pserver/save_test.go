package pserver_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/pserver"
)

// modelBytes is the size of the tensor "w" of these tests.
const modelBytes = 8 * threeBlocks

// carriers has all clients do something at once, and counts those through
// whom a whole model has passed: the ones that wrote it, or loaded it.
func (c *cluster) carriers(clients []*gradmesh.Client, do func(i int) error) int64 {
	c.t.Helper()
	var n atomic.Int64
	check(c.t, together(len(clients), func(i int) error {
		before := clients[i].Stats()
		err := do(i)
		after := clients[i].Stats()
		n.Add((after.Sent + after.Received - before.Sent - before.Received) / modelBytes)
		return err
	})...)
	return n.Load()
}

// wantWrites has all clients save to dir. Each must find the servers' model whole there.
func (c *cluster) wantWrites(when string, want int64, clients []*gradmesh.Client, dir, meta string) {
	c.t.Helper()
	digest, err := clients[0].Digest(c.ctx)
	check(c.t, err)
	got := c.carriers(clients, func(i int) error {
		info, err := clients[i].Save(c.ctx, dir, json.RawMessage(meta))
		if err != nil {
			return err
		}
		there, err := gradmesh.Inspect(dir)
		if info.Digest != digest || there.Digest != digest || string(there.Meta) != meta {
			c.t.Errorf("%s: client %d was told %s and found %s with meta %s, want %s", when, i, info.Digest, there.Digest, there.Meta, digest)
		}
		return err
	})
	if got != want {
		c.t.Errorf("%s: %d writes, want %d", when, got, want)
	}
}

func TestTheSameSaveIsWrittenOnce(t *testing.T) {
	c, dir := newCluster(t, 2, pserver.Options{}), filepath.Join(t.TempDir(), "model")
	workers, loners := c.group(gradmesh.Options{Workers: 3}), c.loners(3)
	all, w := slices.Concat(workers, loners), c.counter(loners[0], "w", threeBlocks)
	// One of these lies on the second server alone.
	var small []*gradmesh.TensorOf[int64]
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		small = append(small, c.counter(loners[0], name, 1))
	}
	c.wantWrites("at first", 1, all, dir, "")

	check(t, w.Push(c.ctx, filled[int64](threeBlocks, 1)))
	c.wantWrites("a worker alone", 1, workers[:1], dir, "")
	pending := c.counter(workers[0], "a", 1).StartPush(c.ctx, []int64{1})
	c.awaitWaiting()
	c.wantWrites("the rest, while that one has gone on", 0, all[1:], dir+"/../model", "")
	check(t, together(2, func(i int) error { return c.counter(workers[1+i], "a", 1).Push(c.ctx, []int64{1}) })...)
	check(t, pending.Wait())

	// A newcomer has only the servers' word and the folder to go by.
	newcomer := func(when string, want int64, dir, meta string) { c.wantWrites(when, want, c.loners(2), dir, meta) }
	newcomer("after a step", 1, dir, "")
	newcomer("unchanged", 0, dir, "")
	for _, tensor := range small {
		check(t, tensor.Set(c.ctx, []int64{9}))
		newcomer("after a set", 1, dir, "")
	}
	c.tally(loners[0], "rows", 1)
	newcomer("with a new parameter", 1, dir, "")
	newcomer("with other meta", 1, dir, `{"epoch":2}`)
	newcomer("elsewhere", 1, t.TempDir(), "")
	newcomer("back again", 0, dir, `{"epoch":2}`)
	parts, err := filepath.Glob(filepath.Join(dir, "part-*"))
	check(t, err, os.Truncate(parts[0], 10))
	newcomer("with a part cut short", 1, dir, "")
	check(t, os.RemoveAll(dir))
	newcomer("deleted", 1, dir, "")
	c.wantWrites("by the first ones", 0, all, dir, "")
	c.wantWrites("by the same again", 1, all[:1], dir, "")
}

func TestEveryClientHearsThatASaveHasFailed(t *testing.T) {
	c, dir := newCluster(t, 2, pserver.Options{}), t.TempDir()
	clients, foreign := c.loners(3), filepath.Join(dir, "manifest.json")
	c.counter(clients[0], "w", threeBlocks)
	check(t, os.WriteFile(foreign, []byte("{}"), 0o600))
	for _, err := range together(len(clients), func(i int) error { return errorOf(clients[i].Save(c.ctx, dir, nil)) }) {
		wantError(t, err, gradmesh.ErrConflict, "manifest.json")
	}
	check(t, os.Remove(foreign))
	c.wantWrites("afterwards", 1, clients, dir, "")
}

func errorOf[T any](_ T, err error) error { return err }

// dieHalfway starts a call of a client that dies once some of a model has passed.
func (c *cluster) dieHalfway(die func(*proxy), call func(*gradmesh.Client) error) (outcome chan error) {
	halfway, outcome := make(chan struct{}, 2), make(chan error, 1)
	stall := func(io.Writer, io.Reader) {
		halfway <- struct{}{}
		<-c.t.Context().Done()
	}
	way, proxies := c.behindProxies(firstOnly(fault{requests: 100_000, replies: 100_000, afterRequests: stall, afterReplies: stall}))
	client := way.open(gradmesh.Options{Timeout: hasty})
	go func() { outcome <- call(client) }()
	<-halfway
	for _, p := range proxies {
		die(p)
	}
	return outcome
}

func TestAnotherTakesOverASaveOrALoadWhoseClientDies(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T){}
	for name, die := range deaths {
		cases[name] = func(t *testing.T) {
			c, dir := newCluster(t, 2, pserver.Options{}), t.TempDir()
			clients := c.loners(3)
			check(t, c.counter(clients[0], "w", threeBlocks).Set(c.ctx, filled[int64](threeBlocks, 7)))
			saving := c.dieHalfway(die, func(client *gradmesh.Client) error { return errorOf(client.Save(c.ctx, dir, nil)) })
			c.wantWrites("after the death", 1, clients, dir, "")

			c = newCluster(t, 2, pserver.Options{})
			loading := c.dieHalfway(die, func(client *gradmesh.Client) error { return errorOf(client.Load(c.ctx, dir)) })
			c.wantLoads(1, c.loners(3), dir, 7)
			wantError(t, <-saving, gradmesh.ErrUnavailable)
			wantError(t, <-loading, gradmesh.ErrUnavailable)
		}
	}
	allAtOnce(t, cases)
}

// wantLoads has all clients load dir, after which "w" must have a value.
func (c *cluster) wantLoads(want int64, clients []*gradmesh.Client, dir string, value int64) {
	c.t.Helper()
	if got := c.carriers(clients, func(i int) error { return errorOf(clients[i].Load(c.ctx, dir)) }); got != want {
		c.t.Errorf("%d loads, want %d", got, want)
	}
	for _, w := range each(clients, c.counter, "w", threeBlocks) {
		wantTensor(c, w, value)
	}
}

func TestTheSameModelIsLoadedOnce(t *testing.T) {
	c, dir, other := newCluster(t, 1, pserver.Options{}), t.TempDir(), t.TempDir()
	author := c.open(gradmesh.Options{})
	w := c.counter(author, "w", threeBlocks)
	check(t, errorOf(author.Save(c.ctx, other, nil)), w.Set(c.ctx, filled[int64](threeBlocks, 7)), errorOf(author.Save(c.ctx, dir, nil)))

	c = newCluster(t, 2, pserver.Options{})
	clients := append(c.loners(3), c.group(gradmesh.Options{Workers: 3})...)
	c.wantLoads(1, clients, dir, 7)
	for _, client := range clients {
		wantError(t, errorOf(client.Load(c.ctx, dir)), gradmesh.ErrConflict, `"w"`)
		wantError(t, errorOf(client.Load(c.ctx, other)), gradmesh.ErrConflict, `"w"`)
		check(t, client.Close())
	}
	c.wantLoads(0, c.loners(1), dir, 7)

	// A fast worker trains before the others have asked, and even leaves.
	c = newCluster(t, 2, pserver.Options{})
	workers := c.group(gradmesh.Options{Workers: 2, Consistency: gradmesh.Async})
	_, err := workers[0].BeginInit(c.ctx)
	c.wantLoads(1, workers[:1], dir, 7)
	check(t, err, workers[0].FinishInit(c.ctx), c.counter(workers[0], "w", threeBlocks).Push(c.ctx, filled[int64](threeBlocks, 1)))
	c.wantLoads(0, c.loners(1), dir, 8)
	check(t, workers[0].Close())
	c.wantLoads(0, workers[1:], dir, 8)
	wantError(t, errorOf(c.open(gradmesh.Options{}).Load(c.ctx, dir)), gradmesh.ErrConflict, "changed since")
}

func TestAWriterThatWaitsForItsDiskIsWaitedFor(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t, 1, pserver.Options{}), t.TempDir()
	clients := c.group(gradmesh.Options{Workers: 2, Timeout: hasty})
	c.counter(clients[0], "w", threeBlocks)
	folder, err := os.Open(dir)
	check(t, err, unix.Flock(int(folder.Fd()), unix.LOCK_EX))
	time.AfterFunc(2*hasty, func() { _ = folder.Close() })
	c.wantWrites("behind a lock", 1, clients, dir, "")
}
