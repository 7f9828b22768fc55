package hub

import (
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A registry names a server's parameters. Hub.mu guards it.
type registry struct {
	byName     map[string]*parameter
	byHandle   map[uint32]*parameter
	lastHandle uint32
	claims
}

// A parameter is a server's share of one.
type parameter struct {
	handle uint32
	ticket uint64 // under which it was created
	stored *store.Param
	record param.Record
	units  map[uint32]*unit // by block; a table has block 0
}

func (p *parameter) found() []byte {
	f := wire.Found{Handle: p.handle, Ticket: p.ticket, Record: p.record}
	for _, u := range p.units {
		f.Record.Version = max(f.Record.Version, u.part.Version())
	}
	return wire.Marshal(f)
}

func (p *parameter) free() {
	p.stored.Free()
	for _, u := range p.units {
		u.close()
	}
}

// visible returns a parameter if it has been published, or is the session's own.
// Only the first server knows which are; clients ask that one first.
func (h *Hub) visible(name string, s *session) *parameter {
	if p := h.byName[name]; p != nil && (h.holder == nil || h.holder == s || p.ticket != h.ticket) {
		return p
	}
	return nil
}

func (h *Hub) names(s *session) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var names []string
	for name := range h.byName {
		if h.visible(name, s) != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (h *Hub) find(r *request, m wire.Find) (ready bool) {
	return h.whenUnclaimed(r, func(free bool) bool {
		if p := h.visible(m.Name, r.conn.session); p != nil {
			r.answer = p.found()
		} else if free {
			r.err = param.ErrNotFound
		}
		return r.answer != nil || free
	})
}

func (h *Hub) create(r *request, m wire.Create) (ready bool) {
	if m.Record.Spec, r.err = m.Record.Resolve(); r.err != nil {
		return true
	}
	// An earlier ticket's parameter goes first, to make room.
	if settled, old := h.place(r, &m, nil); settled {
		return true
	} else if old != nil {
		old.free()
	}
	p, err := h.build(&m, param.ShareOf(r.conn.session.Server, r.conn.session.Servers))
	if r.err = err; err == nil {
		if _, unwanted := h.place(r, &m, p); unwanted != nil {
			unwanted.free()
		}
	}
	return true
}

// place gives a Create's name to p, or frees the name if p is nil. It reports
// whether the request has its answer, and returns what is to be freed.
func (h *Hub) place(r *request, m *wire.Create, p *parameter) (settled bool, unwanted *parameter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.byName[m.Record.Name]
	switch {
	case old != nil && old.ticket > m.Ticket || h.server == 0 && (h.holder != r.conn.session || h.ticket != m.Ticket):
		r.err = errSuperseded
		return true, p
	case old != nil && old.ticket == m.Ticket: // this request has come before
		r.answer = old.found()
		return true, p
	case old != nil && h.server == 0:
		r.err = fmt.Errorf("%w: it exists already", param.ErrConflict)
		return true, p
	case old != nil:
		h.remove(old)
	}
	if p != nil {
		h.changes.Add(1)
		h.lastHandle++
		p.handle, h.byName[m.Record.Name], h.byHandle[h.lastHandle] = h.lastHandle, p, p
		r.answer = p.found()
	}
	return p != nil, old
}

func (h *Hub) build(m *wire.Create, share param.Share) (*parameter, error) {
	stored, err := h.store.Build(m.Record, &share)
	if err != nil {
		return nil, err
	}
	p, spec := &parameter{ticket: m.Ticket, stored: stored, record: m.Record, units: map[uint32]*unit{}}, &m.Record.Spec
	if spec.Kind == param.Table {
		p.units[0] = &unit{hub: h, part: stored.Part(0), rowBytes: spec.Dim() * spec.Type.Size()}
		return p, nil
	}
	cut := spec.Cut()
	for block := range cut.Blocks() {
		if part := stored.Part(block); part != nil {
			from, to := cut.Span(block)
			p.units[uint32(block)] = &unit{hub: h, part: part, blockBytes: (to - from) * spec.Type.Size()}
		}
	}
	return p, nil
}

func (h *Hub) remove(p *parameter) {
	h.changes.Add(1)
	delete(h.byName, p.record.Name)
	delete(h.byHandle, p.handle)
}

// removeAll takes out what a Drop names, and returns it to be freed.
func (h *Hub) removeAll(m wire.Drop) (removed []*parameter) {
	for name, p := range h.byName {
		if p.ticket == m.Ticket && (m.Name == "" || m.Name == name) {
			h.remove(p)
			removed = append(removed, p)
		}
	}
	return removed
}

func (h *Hub) drop(_ *request, m wire.Drop) (ready bool) {
	h.mu.Lock()
	removed := h.removeAll(m)
	h.mu.Unlock()
	for _, p := range removed {
		p.free()
	}
	return true
}
