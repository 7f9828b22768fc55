package hub

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
)

// contribute adds a worker's push to a synchronous step. Whatever is wrong with
// it fails the step for all its workers: those who wait, and those yet to come.
func (u *unit) contribute(st *steps, r *request) {
	t, g := r.track, st.group
	rank := t.session.Rank
	late := st.clocks.Late(rank)
	if st.clocks.Tick(rank); late {
		if t.err == nil {
			t.err = st.failure
		}
		return
	}
	t.pending, st.inStep = true, append(st.inStep, t)
	closes, err := st.clocks.FirstMissing(0) == g.Workers, t.err
	if err == nil {
		err = st.open.add(u, r, step.Deal(g.Lanes, g.Workers, rank), !closes)
	}
	if err != nil {
		u.endStep(st, fmt.Errorf("the step is skipped, as the push of %v failed: %w", t.session, err))
	} else if closes {
		u.closeIfComplete(st)
	} else if err := st.open.merge(u, st.clocks.Settled(rank, g.Lanes)); err != nil {
		u.endStep(st, err)
	}
}

func (u *unit) closeIfComplete(st *steps) {
	switch g := st.group; {
	case len(st.inStep) == 0 || st.clocks.FirstMissing(0) < g.Workers:
	case len(st.inStep) < g.Workers && u.hub.generation.InStep:
		u.endStep(st, fmt.Errorf("%w: a worker has left, and the step cannot do without its lanes", param.ErrUnavailable))
	default:
		u.endStep(st, st.open.take(u))
	}
}

// endStep gives the open step its outcome, and opens the next.
func (u *unit) endStep(st *steps, err error) {
	if err != nil && (len(st.inStep) > 0 || !st.group.over.Load()) {
		u.halt(err)
	}
	if err != nil {
		if st.failure = err; !u.hub.fenced.Load() {
			u.hub.meter.refused.Add(int64(len(st.inStep)))
		}
	}
	for _, t := range st.inStep {
		t.pending, t.err = false, err
	}
	clear(st.inStep)
	st.inStep = st.inStep[:0]
	st.open.reset(u)
	st.clocks.Advance()
}
