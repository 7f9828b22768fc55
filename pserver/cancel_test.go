package pserver_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/pserver"
)

// lend returns a copy of values in memory such as C's. After revoke, to touch it is to crash.
func lend[T gradmesh.Number](t *testing.T, values []T) (lent []T, revoke func()) {
	memory, err := unix.Mmap(-1, 0, len(param.Bytes(values)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		panic(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	copy(memory, param.Bytes(values))
	return param.Numbers[T](memory), func() {
		if err := unix.Mprotect(memory, unix.PROT_NONE); err != nil {
			panic(err)
		}
	}
}

// interrupt cancels a call at some point of its life, and waits for it.
func interrupt(ctx context.Context, r *rand.Rand, start func(context.Context) *gradmesh.Call) error {
	ctx, cancel := context.WithCancel(ctx)
	call := start(ctx)
	for range r.IntN(1 << r.IntN(12)) {
		runtime.Gosched()
	}
	if cancel(); errors.Is(call.Wait(), context.Canceled) {
		return nil
	}
	return call.Wait()
}

func TestCancelledPushesApplyOnceAndLeaveTheirSlicesAlone(t *testing.T) {
	const steps, rows, dim = 24, 2000, 16
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		c, _ := newCluster(t, 2, pserver.Options{}).behindProxies(seededFaults(7))
		clients := c.group(gradmesh.Options{Workers: 2, Consistency: mode})
		small, large := each(clients, c.counter, "small", 1), each(clients, c.counter, "large", threeBlocks)
		tables := each(clients, c.tally, "rows", dim)
		check(t, together(len(clients), func(rank int) (err error) {
			r := rand.New(rand.NewPCG(7, uint64(rank)))
			for range steps {
				for _, w := range []*gradmesh.TensorOf[int64]{small[rank], large[rank]} {
					values, revoke := lend(t, filled[int64](w.Shape()[0], 1))
					err = errors.Join(err, interrupt(c.ctx, r, func(ctx context.Context) *gradmesh.Call { return w.StartPushPull(ctx, values, values) }))
					revoke()
				}
				ids, revokeIDs := lend(t, idRange(0, rows))
				values, revoke := lend(t, filled[float32](rows*dim, 1))
				err = errors.Join(err,
					interrupt(c.ctx, r, func(ctx context.Context) *gradmesh.Call { return tables[rank].StartPush(ctx, ids, values) }),
					interrupt(c.ctx, r, func(ctx context.Context) *gradmesh.Call { return tables[rank].StartPull(ctx, values, ids) }))
				revokeIDs()
				revoke()
			}
			return errors.Join(err, clients[rank].WaitForAll(c.ctx))
		})...)
		wantTensor(c, small[0], 2*steps)
		wantTensor(c, large[1], 2*steps)
		c.wantRows(tables[0], idRange(0, rows), 2*steps)
	})
}

func TestCallsThatCloseEndsLeaveTheirSlicesAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, pserver.Options{})
	o := gradmesh.Options{Workers: 2, Timeout: hasty}
	client := c.open(o)
	n := c.counter(client, "n", threeBlocks)
	// The other worker outlasts the wait in Close, as it is busy with something else.
	o.Rank = 1
	other := c.counter(c.open(o), "other", 1)
	closed := make(chan struct{})
	check(t, together(2, func(rank int) (err error) {
		if rank == 1 {
			for err == nil {
				select {
				case <-closed:
					return nil
				case <-time.After(hasty / 20):
					err = other.Pull(c.ctx, []int64{0})
				}
			}
			return err
		}
		defer close(closed)
		values, revoke := lend(t, filled[int64](threeBlocks, 1))
		calls := []*gradmesh.Call{n.StartPushPull(c.ctx, values, values), n.StartPull(c.ctx, values), n.StartPush(c.ctx, values)}
		wantError(t, client.Close(), gradmesh.ErrUnavailable, "still in progress")
		revoke()
		for _, call := range calls {
			wantError(t, call.Wait(), gradmesh.ErrClosed)
		}
		return nil
	})...)
}
