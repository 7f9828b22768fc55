package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// memory is a backend within one process. Its leases never run out, as their
// holders cannot die without it.
type memory struct {
	mu        sync.Mutex
	revision  int64
	entries   map[string]entry
	lastLease leaseID
	followers map[follower]bool
}

func newMemory() *memory {
	return &memory{revision: 1, entries: map[string]entry{}, followers: map[follower]bool{}}
}

func (m *memory) follow(ctx context.Context, f follower) error {
	m.mu.Lock()
	m.followers[f] = true
	f.replace(m.revision, onBoard(slices.Collect(maps.Values(m.entries))))
	m.mu.Unlock()

	<-ctx.Done()
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.followers, f)
	return ctx.Err()
}

func onBoard(entries []entry) []entry {
	return slices.DeleteFunc(entries, func(e entry) bool { return !strings.HasPrefix(e.key, boardKeys) })
}

func (m *memory) commit(ctx context.Context, t transaction) (result, error) {
	if err := ctx.Err(); err != nil {
		return result{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := result{done: true, read: map[string]entry{}}
	for key, revision := range t.created {
		r.done = r.done && m.entries[key].created == revision
	}
	for key, revision := range t.modified {
		r.done = r.done && m.entries[key].modified == revision
	}
	if r.done {
		m.apply(slices.Clone(t.changes))
	}
	for _, key := range t.reads {
		if e, ok := m.entries[key]; ok && !r.done {
			r.read[key] = e
		}
	}
	r.revision = m.revision
	return r, nil
}

func (m *memory) apply(changes []entry) {
	changes = slices.DeleteFunc(changes, func(e entry) bool { return e.value == nil && m.entries[e.key].value == nil })
	if len(changes) == 0 {
		return
	}
	m.revision++
	for i := range changes {
		e := &changes[i]
		if e.created, e.modified = m.entries[e.key].created, m.revision; e.created == 0 {
			e.created = m.revision
		}
		if m.entries[e.key] = *e; e.value == nil {
			delete(m.entries, e.key)
		}
	}
	if changes = onBoard(changes); len(changes) > 0 {
		for f := range m.followers {
			f.change(m.revision, changes)
		}
	}
}

func (m *memory) grant(context.Context, time.Duration) (leaseID, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastLease++
	return m.lastLease, nil
}

func (m *memory) renew(context.Context, leaseID) error { return nil }

func (m *memory) revoke(_ context.Context, id leaseID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var removed []entry
	for key, e := range m.entries {
		if e.lease == id {
			removed = append(removed, entry{key: key})
		}
	}
	m.apply(removed)
	return nil
}

func (m *memory) close() {}
