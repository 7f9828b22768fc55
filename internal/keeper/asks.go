package keeper

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// asks are the clients' requests for checkpoints in one generation.
type asks struct {
	generation uint64
	seat       *cluster.Seat
	ctx        context.Context // ends at the fence
	stop       context.CancelFunc

	mu      sync.Mutex
	byID    map[string]*ask
	ids     []string // the oldest first
	last    *ask
	pending int
}

// An ask is a checkpoint that one or more clients have requested.
type ask struct {
	key           [sha256.Size]byte // of its meta, and of every count of changes; zero if those are unknown
	pinned, whole chan struct{}
	err           error // set before whole is closed
}

// mostRemembered is how many requests can be repeated, or waited for.
const mostRemembered = 4 * wire.MaxWorkers

// takeAsks ends those of the last generation, and starts on another's unless that is 0.
func (t *term) takeAsks(generation uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.asks != nil {
		t.asks.stop()
	}
	if t.asks = nil; generation != 0 {
		t.asks = &asks{generation: generation, seat: t.seat, byID: map[string]*ask{}}
		t.asks.ctx, t.asks.stop = context.WithCancel(context.Background())
	}
}

// Checkpoint implements hub.Keeper.
func (k *Keeper) Checkpoint(ctx context.Context, generation uint64, m wire.Checkpoint, whole bool) error {
	if s := k.Board.View().Settings; s != nil && s.Driven {
		return fmt.Errorf("%w: in a job that gradmesh train leads, only that asks for checkpoints", param.ErrUnsupported)
	}
	k.mu.Lock()
	all := k.asks
	k.mu.Unlock()
	if all == nil || all.generation != generation {
		return wire.ErrFenced
	}
	a, err := k.find(all, m, !whole)
	if err != nil {
		return err
	}
	pinned := a.pinned
	if whole {
		pinned = nil
	}
	select {
	case <-pinned:
		return nil
	case <-a.whole:
		return a.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// find returns the ask that answers a request, which it may make.
func (k *Keeper) find(all *asks, m wire.Checkpoint, create bool) (*ask, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if a := all.byID[m.ID]; a != nil {
		return a, nil
	}
	a := &ask{pinned: make(chan struct{}), whole: make(chan struct{})}
	if len(m.Changes) > 0 {
		a.key = sha256.Sum256(fmt.Appendf(nil, "%v %d %s", m.Changes, k.Host.Tally(), m.Meta))
	}
	switch before := all.last; {
	case !create:
		return nil, fmt.Errorf("%w: no such checkpoint has been asked for", param.ErrNotFound)
	case m.ID == "" || len(m.ID) > 64:
		return nil, fmt.Errorf("%w: a checkpoint's id has %d bytes; want 1 to 64", param.ErrInvalid, len(m.ID))
	case before != nil && before.err == nil && len(m.Changes) > 0 && before.key == a.key:
		a = before // the counts only rise, and its cut came after they were read
	case all.pending >= wire.MaxWorkers:
		return nil, fmt.Errorf("%w: %d checkpoints are waiting to be written", param.ErrLimit, all.pending)
	default:
		all.last, all.pending = a, all.pending+1
		k.tasks.Go(func() { k.order(all, a, before, m.Meta) })
	}
	if all.byID[m.ID], all.ids = a, append(all.ids, m.ID); len(all.ids) > mostRemembered {
		delete(all.byID, all.ids[0])
		all.ids = all.ids[1:]
	}
	return a, nil
}

// order has a checkpoint written, after the one before it.
func (k *Keeper) order(all *asks, a, before *ask, meta json.RawMessage) {
	if before != nil {
		<-before.whole
	}
	// If the generation ends first, the asker must not go on: it asks the next.
	_, err := all.seat.Checkpoint(all.ctx, plan.Ask{Generation: all.generation, Meta: meta}, func() {
		if p := &k.Board.View().Plan; p.Generation == all.generation {
			close(a.pinned)
		}
	})
	if err != nil && (k.Board.View().Plan.Generation != all.generation || all.ctx.Err() != nil || errors.Is(err, cluster.ErrLost)) {
		err = fmt.Errorf("%w before the checkpoint was whole", wire.ErrFenced)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	a.err, all.pending = err, all.pending-1
	close(a.whole)
}
