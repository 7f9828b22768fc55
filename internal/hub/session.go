package hub

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/status"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A session is a client, over any number of connections one after another.
type session struct {
	wire.Hello
	group    *group       // nil for a client that steps alone
	state    atomic.Int32 // changed under Hub.mu
	activeAt atomic.Int64 // when its program last made a call
	pushed   atomic.Bool

	// Guarded by Hub.mu.
	conn      *conn // nil while it has none
	cutAt     time.Duration
	heardAt   time.Duration // when its last connection last showed it to be alive
	ended     bool
	said      status.Worker
	published uint64 // the ticket that it last released

	// use is held by the connection that serves the session.
	use     sync.Mutex
	tracks  map[unitKey]*track
	listing *store.IDs
}

// The states of a session.
const (
	active int32 = iota
	left         // it has no more to push
	lost         // it vanished without leaving
)

func (s *session) isActive() bool { return s.state.Load() == active }
func (s *session) isLost() bool   { return s.state.Load() == lost }

// The caller of these two holds Hub.mu.
func (s *session) isConnected() bool { return s.conn != nil && !s.ended }
func (s *session) isAtWork() bool    { return s.isActive() && s.isConnected() }

type unitKey struct{ handle, block uint32 }

// A track is what the server remembers of one client's dealings with one unit.
// It is the duplicate filter. A client starts a push to a unit only when the one
// before has been answered, so the last is the only one that can come again.
// The unit's lock guards it.
type track struct {
	unit    *unit
	session *session

	seq     uint64 // the last push that was taken in
	sets    uint64 // how many of those were Sets
	pending bool   // its step is still open
	err     error  // else its outcome

	pulled       bool
	pulledAt     uint64        // the unit's version
	waitingSince time.Duration // 0 unless it waits; a new connection does not reset it
}

func (s *session) String() string {
	if s.Team.Workers > 1 {
		return fmt.Sprintf("worker %d (%s)", s.Rank, s.Name)
	}
	return "client " + s.Name
}

func checkHello(m *wire.Hello) error {
	t := m.Team
	switch {
	case m.Session == "" || len(m.Session) > 64 || len(m.Client) > 64 || m.Timeout <= 0,
		m.Servers < 0 || m.Servers > wire.MaxServers || m.Server < 0 || m.Server >= max(1, m.Servers),
		t.Workers < 1 || t.Workers > wire.MaxWorkers || m.Rank < 0 || m.Rank >= t.Workers || t.Workers > 1 && m.Servers == 0,
		t.Lanes < 1 || t.Lanes > step.MaxLanes || t.Lanes&(t.Lanes-1) != 0,
		t.Staleness < wire.Async || t.Staleness == wire.Sync && t.Lanes < t.Workers,
		slices.ContainsFunc(m.Gone, func(rank int) bool { return rank < 0 || rank >= t.Workers }):
		return fmt.Errorf("%w: a hello of rank %d among %v, to server %d of %d", param.ErrInvalid, m.Rank, t, m.Server, m.Servers)
	}
	return nil
}

// attach makes c the connection of the session that a Hello names, and one of the hub's tasks.
func (h *Hub) attach(c *conn, hello *wire.Hello) (s *session, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s = h.sessions[hello.Session]; {
	case h.fenced.Load():
		return nil, errOver(hello.Generation)
	case s == nil && hello.Resume:
		return nil, fmt.Errorf("%w: it does not know this client: it has been restarted, or the two were out of touch for %v",
			param.ErrUnavailable, hello.Timeout)
	case s == nil:
		if s, err = h.admit(hello); err != nil {
			return nil, err
		}
	case s.conn != nil:
		s.conn.cut()
	}
	s.conn = c
	h.tasks.Add(1)
	return s, nil
}

func (h *Hub) admit(hello *wire.Hello) (*session, error) {
	s := &session{Hello: *hello, tracks: map[unitKey]*track{}}
	s.Name = wire.Printable(s.Name, 100)
	s.activeAt.Store(int64(h.now()))
	if s.Servers > 0 {
		if (s.Server != h.server || s.Servers != h.servers) && (h.generation.Number > 0 || len(h.byName) > 0 || len(h.sessions) > 0) {
			return nil, fmt.Errorf("%w: it is server %d of %d, but this client lists it as %d of %d; every client must list the same servers in the same order",
				param.ErrConflict, h.server+1, h.servers, s.Server+1, s.Servers)
		}
		if err := h.join(s); err != nil {
			return nil, err
		}
		h.server, h.servers = s.Server, s.Servers
		h.options.Logger.Info("joined", "who", s.String())
	}
	h.sessions[s.Session] = s
	return s, nil
}

// detach notes that a connection has ended. Its session waits for another,
// unless the client broke the protocol.
func (h *Hub) detach(c *conn, forGood bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := c.session; s.conn == c {
		s.conn, s.cutAt = nil, h.now()
		if s.heardAt = s.cutAt - time.Duration(c.silence.Load()); forGood {
			h.end(s, lost)
		}
	}
}

// mostDeparted is how many sessions the status lists after their end, unless a group has more.
const mostDeparted = 64

// end ends a session for good, unless it has ended. The caller holds h.mu.
func (h *Hub) end(s *session, how int32) {
	if s.ended {
		return
	}
	s.ended = true
	delete(h.sessions, s.Session)
	h.retire(s, how)
	h.abandon(s)
	if s.group != nil || s.pushed.Load() {
		h.departed = append(h.departed, s)
		h.departed = slices.Delete(h.departed, 0, max(0, len(h.departed)-max(mostDeparted, s.Team.Workers)))
	}
	h.forget(s)
}

// forget frees what an ended session has left.
func (h *Hub) forget(s *session) {
	h.tasks.Go(func() {
		s.use.Lock()
		defer s.use.Unlock()
		for _, t := range s.tracks {
			t.unit.mu.Lock()
			delete(t.unit.tracks, s)
			t.unit.mu.Unlock()
		}
		h.meter.remembered.Add(-int64(len(s.tracks)))
		s.tracks = nil
		s.closeListing()
	})
}

var errGone = fmt.Errorf("%w: the server no longer has this parameter", param.ErrNotFound)

// trackOf finds a unit for a session's own connection.
func (h *Hub) trackOf(s *session, handle, block uint32) (*track, error) {
	key := unitKey{handle, block}
	if t := s.tracks[key]; t != nil {
		return t, nil
	}
	h.mu.Lock()
	p := h.byHandle[handle]
	h.mu.Unlock()
	if p == nil || s.tracks == nil {
		return nil, errGone
	}
	if p.units[block] == nil {
		return nil, fmt.Errorf("%w: this server does not hold block %d", param.ErrNotFound, block)
	}
	t := &track{unit: p.units[block], session: s}
	t.unit.mu.Lock()
	s.tracks[key], t.unit.tracks[s] = t, t
	t.unit.mu.Unlock()
	h.meter.remembered.Add(1)
	return t, nil
}
