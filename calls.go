package gradmesh

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh/internal/follow"
)

// maxUncollected bounds the memory of a program that never looks at its errors.
const maxUncollected = 1024

// calls keeps track of a client's pulls and pushes.
type calls struct {
	closed chan struct{}
	spare  *sync.Pool // of blocking calls
	// These are set if the servers can roll back: see rollback.go.
	follower *follow.Link
	goBack   func(*RolledBack)

	mu      sync.Mutex
	ring    Call   // heads the calls in progress, oldest first
	entered uint64 // how many there have been
	pushes  int    // in the ring
	writing int    // checkpoints in progress, which are not
	paused  bool
	held    int // pushes that wait for a pause to end
	// changed, if anybody waits, is closed when one of the above changes.
	changed     chan struct{}
	uncollected []*Call       // that have failed
	waited      time.Duration // by all calls, for other workers
	meter       meter
}

func (cs *calls) init() {
	cs.closed, cs.meter.epoch = make(chan struct{}), time.Now()
	cs.spare = &sync.Pool{New: func() any { return &Call{done: make(chan struct{}, 1)} }}
	cs.ring.prev, cs.ring.next = &cs.ring, &cs.ring
}

// close refuses calls from now on.
func (cs *calls) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	close(cs.closed)
	cs.wake()
}

func (cs *calls) isClosed() bool {
	select {
	case <-cs.closed:
		return true
	default:
		return false
	}
}

func (cs *calls) wake() {
	if cs.changed != nil {
		close(cs.changed)
		cs.changed = nil
	}
}

// await waits until ready, which is called with mu held, as await itself is.
func (cs *calls) await(ctx context.Context, ready func() bool) error {
	for ctx.Err() == nil {
		if ready() {
			return nil
		}
		if cs.changed == nil {
			cs.changed = make(chan struct{})
		}
		changed := cs.changed
		cs.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		cs.mu.Lock()
	}
	return ctx.Err()
}

// enter blocks a call's caller, and counts the call as in progress unless it fails.
func (cs *calls) enter(ctx context.Context, c *Call) error {
	err := ctx.Err()
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c.since = cs.meter.block()
	if c.activity == pushing && cs.paused {
		cs.held++
		err = cs.await(ctx, func() bool { return !cs.paused || cs.isClosed() })
		cs.held--
		cs.wake()
	}
	if cs.isClosed() {
		return ErrClosed
	} else if err != nil {
		return err
	} else if r := cs.rolledBack(); r != nil {
		return r
	}
	cs.entered++
	c.number, c.prev, c.next = cs.entered, cs.ring.prev, &cs.ring
	c.prev.next, c.next.prev = c, c
	if c.activity == pushing {
		cs.pushes++
	}
	return nil
}

// count returns how many calls there have been.
func (cs *calls) count() uint64 {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.entered
}

// retire takes note that a call is done.
func (cs *calls) retire(c *Call) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.next != nil {
		c.prev.next, c.next.prev = c.next, c.prev
		c.prev, c.next = nil, nil
		if c.activity == pushing {
			cs.pushes--
		}
		cs.waited += c.waited
		cs.wake()
	}
	if c.blocking {
		cs.meter.unblock(c.since, c.activity, c.waited)
		return
	}
	if c.err != nil && !c.collected && len(cs.uncollected) < maxUncollected {
		cs.uncollected = append(cs.uncollected, c)
	}
	close(c.done) // under mu, so that it is closed by the time that a flush returns
}

// collect takes note that the program sees to a call's error.
func (cs *calls) collect(c *Call) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c.collected = true
	if i := slices.Index(cs.uncollected, c); i >= 0 {
		cs.uncollected = slices.Delete(cs.uncollected, i, i+1)
	}
}

// collectAll returns the first uncollected error, if any.
func (cs *calls) collectAll() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	failures := slices.DeleteFunc(cs.uncollected, func(c *Call) bool { return cs.isOldNews(c.err) })
	if r := cs.rolledBack(); r != nil {
		cs.uncollected = nil // what they failed to do is undone anyway
		return r
	}
	switch cs.uncollected = nil; len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0].err
	}
	return fmt.Errorf("%w (and at least %d more failed after it)", failures[0].err, len(failures)-1)
}

// flush waits for the calls that are in progress now.
func (cs *calls) flush(ctx context.Context) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	last, waited, doing := cs.entered, cs.waited, pulling
	if cs.pushes > 0 {
		doing = pushing
	}
	start := cs.meter.block()
	err := cs.await(ctx, func() bool { return cs.ring.next == &cs.ring || cs.ring.next.number > last })
	cs.meter.unblock(start, doing, cs.waited-waited)
	return err
}

// pause calls fn while no push is in progress, and no other pause.
func (cs *calls) pause(ctx context.Context, fn func() error) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	// The pushes that the last pause held back go first, or they might starve.
	if err := cs.await(ctx, func() bool { return !cs.paused && cs.held == 0 }); err != nil {
		return err
	}
	cs.paused = true
	defer func() {
		cs.paused = false
		cs.wake()
	}()
	if err := cs.await(ctx, func() bool { return cs.pushes == 0 }); err != nil {
		return err
	}
	cs.mu.Unlock()
	defer cs.mu.Lock()
	return fn()
}

// block and unblock are the meter's, for waits that are not part of a call.
func (cs *calls) block() time.Duration {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.meter.block()
}

func (cs *calls) unblock(since time.Duration, a activity, waited time.Duration) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.meter.unblock(since, a, waited)
}

// unblockPart ends one of several waits for a call. How much of them went to
// waiting for other workers is known only once it is done.
func (cs *calls) unblockPart(since time.Duration, c *Call, done bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	spent := &cs.meter.spent
	before := spent[c.activity]
	cs.meter.unblock(since, c.activity, 0)
	if c.charged += spent[c.activity] - before; done {
		waited := min(c.waited, c.charged)
		spent[c.activity], spent[waiting], c.charged = spent[c.activity]-waited, spent[waiting]+waited, 0
	}
}

func (cs *calls) spent() [activities]time.Duration {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.meter.spent
}
