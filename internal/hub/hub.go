// Package hub shares one store among clients: it keeps their sessions, applies
// each push once, makes workers wait for each other, and bounds the memory that
// all this takes. Package pserver gives it connections.
//
// Its locks, from the outside in: a session's use; then Hub.mu or a unit's mu,
// never both; then a connection's mu.
package hub

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/tick"
)

// Options are a hub's settings.
type Options struct {
	Threads   int
	MaxMemory int64 // of the parameters; 0 for no limit
	Logger    *slog.Logger
}

// A Hub is safe for concurrent use.
type Hub struct {
	options Options
	store   *store.Store
	memory  memory
	meter   meter
	changes atomic.Uint64 // rises once a parameter has been added, removed, set or stepped
	clock                 // all the hub's times are its

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu              sync.Mutex
	sessions        map[string]*session
	departed        []*session // the latest, for the status
	group           *group     // nil between jobs
	server, servers int        // this server's place, as its clients list it
	registry
}

// sweepInterval is how late a time-out may come. Sweeping more often slows
// small requests down, by moving the threads that serve them to other cores.
const sweepInterval = 200 * time.Millisecond

// New returns a hub over an empty store.
func New(o Options) *Hub {
	h := &Hub{
		options: o, store: store.New(store.Options{Threads: o.Threads, MaxMemory: o.MaxMemory}),
		sessions: map[string]*session{}, registry: registry{byName: map[string]*parameter{}, byHandle: map[uint32]*parameter{}},
	}
	h.notes = map[string]note{}
	// From the clock, so that a restarted server does not repeat a count.
	h.changes.Store(uint64(time.Now().UnixNano()))
	h.startClock()
	h.memory.setLimits(o.MaxMemory)
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.tasks.Go(func() { tick.Every(h.ctx, sweepInterval, h.sweep) })
	return h
}

// Stop makes every call of Serve return.
func (h *Hub) Stop() { h.stop() }

// Close frees the store. Every call of Serve must have returned.
func (h *Hub) Close() {
	h.stop()
	h.tasks.Wait()
	for _, s := range h.sessions {
		s.closeListing()
	}
	for _, p := range h.byName {
		p.stored.Free()
	}
}

// sweep ends the waits that have lasted too long.
func (h *Hub) sweep() {
	h.wind()
	now := h.now()
	h.mu.Lock()
	for _, s := range h.sessions {
		if s.conn == nil && now-s.heardAt > s.Timeout {
			h.end(s, lost)
		}
	}
	h.sweepClaims(now)
	h.sweepGroup(now)
	h.mu.Unlock()
	if h.meter.anyParked() {
		h.eachUnit(func(u *unit) {
			// A unit that is busy is not stuck, and can wait for the next sweep.
			if u.mu.TryLock() {
				u.expire(now)
				u.mu.Unlock()
			}
		})
	}
}

func (h *Hub) eachUnit(fn func(*unit)) {
	h.mu.Lock()
	parameters := slices.Collect(maps.Values(h.byName))
	h.mu.Unlock()
	for _, p := range parameters {
		for _, u := range p.units {
			fn(u)
		}
	}
}
