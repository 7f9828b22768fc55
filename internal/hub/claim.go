package hub

import (
	"fmt"
	"slices"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// claims is the first server's election of the one client that may create, save
// or load parameters. What that client creates is hidden from the others until
// it releases its claim, and is dropped if it dies first.
type claims struct {
	election
	holder *session // nil while the right is free
	queue  []claimant
	notes  map[string]note // by task
}

// An election is as much of the claims as outlasts a generation.
type election struct {
	ticket      uint64 // the holder's, or the last holder's
	abandoned   uint64
	initialised bool
}

type note struct {
	wire.Note
	author *session
}

// A claimant is a request that may have to wait for the holder. try answers it
// if it can; it must once the right is free, or is the client's own.
type claimant struct {
	*request
	try func(free bool) bool
}

// claimGrace is how long a holder without a connection keeps its claim.
const claimGrace = 2 * time.Second

var errSuperseded = fmt.Errorf("%w: this client was out of touch, and another was chosen to create the parameters", param.ErrConflict)

func (h *Hub) freeFor(r *request) bool { return h.holder == nil || h.holder == r.conn.session }

func (h *Hub) whenUnclaimed(r *request, try func(free bool) bool) (ready bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.Op == wire.OpClaim && h.postpone(r) {
		return false
	} else if try(h.freeFor(r)) {
		return true
	}
	r.conn.park(r, h.now())
	h.queue = append(h.queue, claimant{r, try})
	return false
}

func (h *Hub) serveQueue() {
	h.queue = slices.DeleteFunc(h.queue, func(c claimant) bool {
		done := c.err != nil || c.conn.isCut() || c.conn.session.ended || c.try(h.freeFor(c.request))
		if done {
			c.conn.release(c.request, h.now())
		}
		return done
	})
}

func (h *Hub) claim(r *request, m wire.Claim) (ready bool) {
	s := r.conn.session
	return h.whenUnclaimed(r, func(free bool) bool {
		var grant wire.Grant
		switch {
		case m.Init && h.initialised || h.visible(m.Name, s) != nil:
		case !free:
			return false
		default:
			if h.holder == nil {
				// From the clock, so as to pass those that other servers had from an earlier run of this one.
				h.holder, h.ticket = s, max(h.ticket+1, uint64(time.Now().UnixNano()))
				s.activeAt.Store(int64(h.now()))
			}
			grant = wire.Grant{Ticket: h.ticket, Abandoned: h.abandoned}
			if n, ok := h.notes[m.Task]; ok {
				grant.Last, grant.Fellow = &n.Note, n.author.isConnected() || s.group != nil && s.group == n.author.group
			}
		}
		r.answer = wire.Marshal(grant)
		return true
	})
}

func (h *Hub) releaseClaim(r *request, m wire.Release) (ready bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s := r.conn.session; {
	case h.postpone(r):
		return false
	case m.Ticket == 0:
		for _, c := range h.queue {
			if c.conn.session == s && c.Op == wire.OpClaim {
				c.err = fmt.Errorf("%w: the claim was withdrawn", param.ErrUnavailable)
			}
		}
		h.abandon(s)
	case h.holder == s && h.ticket == m.Ticket:
		if m.Init && !h.initialised || h.hasCreated(m.Ticket) {
			h.published.Add(1)
		}
		h.holder, h.initialised, s.published = nil, h.initialised || m.Init, m.Ticket
		for task, n := range m.Notes {
			// There is one task of saving, and each load but an empty one adds a parameter.
			if _, known := h.notes[task]; known || len(h.notes) < len(h.byName)+2 {
				h.notes[task] = note{n, s}
			}
		}
		h.serveQueue()
	case s.published != m.Ticket:
		r.err = errSuperseded
	}
	return true
}

func (h *Hub) hasCreated(ticket uint64) bool {
	for _, p := range h.byName {
		if p.ticket == ticket {
			return true
		}
	}
	return false
}

// abandon drops a session's claim, if it holds it, with all that it has created.
func (h *Hub) abandon(s *session) {
	if h.holder == s {
		h.holder, h.abandoned = nil, h.ticket
		for _, p := range h.removeAll(wire.Drop{Ticket: h.ticket}) {
			p.stored.Free() // at once, as the next holder may need the room
			h.tasks.Go(p.free)
		}
	}
	h.serveQueue()
}

func (h *Hub) sweepClaims(now time.Duration) {
	s := h.holder
	if s == nil || len(h.queue) == 0 {
		return
	}
	if s.conn == nil {
		if now-s.cutAt > min(claimGrace, s.Timeout/4) {
			h.abandon(s)
		}
		return
	}
	for _, c := range h.queue {
		if timeout := c.conn.session.Timeout; now-max(c.parkedAt, time.Duration(s.activeAt.Load())) > timeout && s.conn.working.Load() == 0 {
			c.err = fmt.Errorf("%w: waited %v for %v, which was chosen to create, save or load the parameters and has made no call in that time",
				param.ErrUnavailable, timeout, s)
		}
	}
	h.serveQueue()
}
