package hub

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A group is the workers of one job. It lasts from the first one's arrival
// until all have left, so that one who has no data may be gone before the
// others come.
type group struct {
	wire.Team
	members []atomic.Pointer[session] // by rank; nil until it has joined. Changed under Hub.mu
	anyLost atomic.Bool               // though it may have been replaced since
	over    atomic.Bool               // the hub has given it up
	overdue atomic.Bool               // a wait for one of its workers has timed out

	// Guarded by Hub.mu.
	troubled  bool          // a worker left in the middle of a wait
	idleSince time.Duration // when a worker last stopped being active
	awaiting  []*request    // answered when all have left
}

func (g *group) stateOf(rank int) int32 {
	if s := g.members[rank].Load(); s != nil {
		return s.state.Load()
	}
	return active
}

// ranks returns those of the workers that fit a test.
func (g *group) ranks(fits func(rank int) bool) (ranks []int) {
	for rank := range g.members {
		if fits(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (g *group) staying() []int {
	return g.ranks(func(rank int) bool { return g.stateOf(rank) != left })
}

// has reports whether any worker that has joined fits a test.
func (g *group) has(fits func(*session) bool) bool {
	for rank := range g.members {
		if s := g.members[rank].Load(); s != nil && fits(s) {
			return true
		}
	}
	return false
}

// join puts a new session in the group, if it is one of several workers.
func (h *Hub) join(s *session) error {
	if s.Team.Workers == 1 {
		return nil
	}
	if g := h.group; g != nil {
		switch err := g.checkRoom(s); {
		case err != nil && g.has((*session).isAtWork):
			return err
		case err != nil, g.members[s.Rank].Load() != nil && !g.has((*session).isConnected):
			h.dissolve() // what is left of an earlier run
		}
	}
	if h.group == nil {
		h.group, h.departed = &group{Team: s.Team, members: make([]atomic.Pointer[session], s.Team.Workers)}, nil
	}
	s.group = h.group
	if old := s.group.members[s.Rank].Swap(s); old != nil && old.conn == nil {
		h.end(old, lost)
	}
	h.noteGone(s.group, s.Gone)
	return nil
}

// noteGone stands in for workers who left in an earlier generation.
func (h *Hub) noteGone(g *group, ranks []int) {
	noted := false
	for _, rank := range ranks {
		s := &session{Hello: wire.Hello{Name: "gone", Team: g.Team, Rank: rank}, group: g, ended: true}
		s.state.Store(left)
		noted = g.members[rank].CompareAndSwap(nil, s) || noted
	}
	if noted {
		h.review(g)
	}
}

// checkRoom reports why a session cannot take its rank. It can replace a worker
// on whose doings the others' steps do not depend.
func (g *group) checkRoom(s *session) error {
	if g.Team != s.Team {
		return fmt.Errorf("%w: it serves %v, not %v", param.ErrConflict, g.Team, s.Team)
	}
	old := g.members[s.Rank].Load()
	switch {
	case old == nil:
		return nil
	case old.isAtWork():
		return fmt.Errorf("%w: rank %d is taken by %s", param.ErrConflict, s.Rank, old.Name)
	case g.Staleness != wire.Async && (old.pushed.Load() || old.state.Load() == left):
		return fmt.Errorf("%w: %v has already taken part in the job that is running; wait for its other workers to end", param.ErrConflict, old)
	}
	return nil
}

// dissolve gives up the group, none of whose workers is both active and connected.
func (h *Hub) dissolve() {
	g := h.group
	h.group = nil
	g.over.Store(true)
	for rank := range g.members {
		if s := g.members[rank].Load(); s != nil && s.isActive() {
			h.end(s, lost)
		}
	}
	h.review(g)
}

// retire takes a session out of its group's steps. The caller holds h.mu.
func (h *Hub) retire(s *session, how int32) {
	if !s.state.CompareAndSwap(active, how) {
		return
	}
	if how == lost && s.Servers > 0 {
		h.options.Logger.Warn("lost", "who", s.String())
	} else if s.Servers > 0 {
		h.options.Logger.Info("left", "who", s.String())
	}
	g := s.group
	if g == nil || g != h.group || g.members[s.Rank].Load() != s {
		return
	}
	if g.idleSince = h.now(); how == lost {
		g.anyLost.Store(true)
	}
	failed := g.troubled || g.overdue.Load() || g.has((*session).isLost)
	if len(g.staying()) == 0 || failed && !g.has((*session).isActive) {
		h.dissolve()
	} else {
		h.review(g)
	}
}

// review lets everything that waits on a group see how it has changed.
func (h *Hub) review(g *group) {
	h.answerAwaiting(g, h.now())
	h.tasks.Go(func() {
		h.eachUnit(func(u *unit) {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.regroup(g)
		})
	})
}

func (h *Hub) leave(r *request, m wire.Leave) (ready bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := r.conn.session
	h.retire(s, left)
	if s.group == nil || !m.Wait || len(s.group.staying()) == 0 {
		return true
	}
	r.conn.park(r, h.now())
	s.group.awaiting = append(s.group.awaiting, r)
	h.answerAwaiting(s.group, h.now())
	return false
}

func (h *Hub) answerAwaiting(g *group, now time.Duration) {
	if len(g.awaiting) == 0 {
		return
	}
	staying := g.staying()
	g.awaiting = slices.DeleteFunc(g.awaiting, func(r *request) bool {
		if len(staying) > 0 && !r.conn.isCut() {
			if r.err = g.blame(staying, r.parkedAt, r.conn.session.Timeout, now); r.err == nil {
				return false
			}
		}
		r.conn.release(r, now)
		return true
	})
}

func (h *Hub) sweepGroup(now time.Duration) {
	g := h.group
	if g == nil {
		return
	}
	h.answerAwaiting(g, now)
	if g.has((*session).isActive) {
		return
	}
	// Those who came have left, and the rest should have come by now.
	var timeout time.Duration
	for rank := range g.members {
		if s := g.members[rank].Load(); s != nil {
			timeout = max(timeout, s.Timeout)
		}
	}
	if len(g.awaiting) == 0 && (g.overdue.Load() || now-g.idleSince > timeout) {
		h.dissolve()
	}
}

// blame returns an error that names the given workers if a wait for them is
// hopeless: one is lost, or none has made a call for the time-out. A worker that
// is busy with the servers, saving or validating, may take as long as it likes.
func (g *group) blame(ranks []int, since, timeout, now time.Duration) error {
	for _, rank := range ranks {
		if s := g.members[rank].Load(); s != nil && s.isLost() {
			return fmt.Errorf("%w: %v vanished without leaving", param.ErrUnavailable, s)
		} else if s != nil {
			since = max(since, time.Duration(s.activeAt.Load()))
		}
	}
	if len(ranks) == 0 || now-since <= timeout && !g.over.Load() {
		return nil
	}
	g.overdue.Store(true)
	const mostNamed = 8
	var names []string
	for _, rank := range ranks[:min(len(ranks), mostNamed)] {
		if s := g.members[rank].Load(); s == nil {
			names = append(names, fmt.Sprintf("worker %d, which never connected", rank))
		} else {
			names = append(names, fmt.Sprintf("%v, which has started no call in that time (it is stuck, or waits on another parameter)", s))
		}
	}
	if len(ranks) > mostNamed {
		names = append(names, fmt.Sprintf("%d more", len(ranks)-mostNamed))
	}
	return fmt.Errorf("%w: waited %v for %s", param.ErrUnavailable, timeout, strings.Join(names, ", and "))
}
