// Package hub shares one store among clients: it keeps their sessions, applies
// each push once, makes workers wait for each other, and bounds the memory that
// all this takes. Package keeper says when a generation starts and ends.
//
// Its locks, from the outside in: a session's use; then Hub.mu or a unit's mu,
// never both; then a connection's mu or a hold's.
package hub

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// A Generation is a server's part in one. The zero value is for a server that has none.
type Generation struct {
	Number          uint64
	Server, Servers int
	// InStep keeps each last step undoable, takes no step without all its workers,
	// and takes none after one that failed.
	InStep bool
}

// A Hub is the sessions and open steps of one generation.
type Hub struct {
	*Host
	generation Generation

	fenced    atomic.Bool     // set under mu; no push is taken in from then on
	open      context.Context // ends at the fence
	shut      context.CancelFunc
	dismissed chan struct{}  // closed once no request waits for a unit any more
	tasks     sync.WaitGroup // whatever may touch the parameters

	mu              sync.Mutex
	sessions        map[string]*session
	departed        []*session // the latest, for the status
	group           *group     // nil between jobs
	server, servers int        // this server's place, as its clients list it
	hold            *Hold      // while the parameters are held for a cut
	postponed       []*request // until that ends
	registry
}

func (host *Host) newHub(g Generation, c *Contents) *Hub {
	h := &Hub{
		Host: host, generation: g, server: g.Server, servers: g.Servers, dismissed: make(chan struct{}),
		sessions: map[string]*session{}, registry: registry{byName: map[string]*parameter{}, byHandle: map[uint32]*parameter{}},
	}
	h.open, h.shut = context.WithCancel(context.Background())
	h.election, h.notes = c.election, map[string]note{}
	for _, s := range c.shares {
		h.add(h.newParameter(s))
	}
	return h
}

// sweep ends the waits that have lasted too long.
func (h *Hub) sweep() {
	now := h.now()
	h.mu.Lock()
	if h.fenced.Load() {
		h.mu.Unlock()
		return
	}
	for _, s := range h.sessions {
		if s.conn == nil && now-s.heardAt > s.Timeout {
			h.end(s, lost)
		} else if h.hold != nil {
			s.activeAt.Store(int64(now)) // nobody is blamed for what the servers hold up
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
