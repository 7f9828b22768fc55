package gradmesh

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// A rollback stays in force, and fails every call, until the program has been
// handed its error. Otherwise a program that has started several calls, and not
// yet waited for the first, would push old gradients into the restored state.

// rolledBack returns the rollback that is in force, if any.
func (cs *calls) rolledBack() *RolledBack {
	if cs.follower == nil {
		return nil
	}
	return cs.follower.RolledBack()
}

// isOldNews reports whether an error is a rollback from which the program has gone on.
func (cs *calls) isOldNews(err error) bool {
	r, ok := errors.AsType[*RolledBack](err)
	return ok && r != cs.rolledBack()
}

// handed takes note of an error on its way to the program, and returns it.
func (cs *calls) handed(err error) error {
	if err != nil && cs.follower != nil {
		if r, ok := errors.AsType[*RolledBack](err); ok {
			cs.goBack(r)
		}
	}
	return err
}

// goBack ends a rollback, with the client where the servers are.
func (c *Client) goBack(r *RolledBack) {
	c.goingBack.Lock()
	defer c.goingBack.Unlock()
	if r != c.calls.rolledBack() {
		return
	}
	c.calls.awaitStillness()
	if c.exchange != nil {
		c.exchange.Forget()
	}
	c.mu.Lock()
	params := slices.Collect(maps.Values(c.params))
	c.mu.Unlock()
	for _, p := range params {
		p.open.mu.Lock()
		p.open.gate.Restart(p.link.Record().Version)
		p.open.failure = nil
		p.open.mu.Unlock()
	}
	if c.left.Store(false); c.chosen.Swap(false) {
		<-c.initTurn
	}
	c.calls.follower.Resume(r)
}

// awaitStillness waits for the calls that a rollback is failing.
func (cs *calls) awaitStillness() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	_ = cs.await(context.Background(), func() bool { return cs.ring.next == &cs.ring && !cs.paused && cs.held == 0 })
}

// revive gives a parameter that a rollback had removed the version with which it has come back.
func (p *parameter) revive() {
	p.open.mu.Lock()
	defer p.open.mu.Unlock()
	if version := p.link.Record().Version; version > 0 && p.open.gate.Version() == 0 {
		p.open.gate.Restart(version)
	}
}
