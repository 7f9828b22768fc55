package hub

import (
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A registry names a server's parameters. Hub.mu guards it.
type registry struct {
	byName     map[string]*parameter
	byHandle   map[uint32]*parameter
	lastHandle uint32
	claims
}

// A parameter is a share that is being served.
type parameter struct {
	share
	handle uint32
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
	outcome, unwanted := h.place(r, &m, nil)
	if unwanted != nil {
		unwanted.free()
	}
	if outcome != vacant {
		return outcome == answered
	}
	stored, err := h.store.Build(m.Record, new(param.ShareOf(r.conn.session.Server, r.conn.session.Servers)))
	if r.err = err; err != nil {
		return true
	}
	if outcome, unwanted = h.place(r, &m, h.newParameter(share{stored, m.Record, m.Ticket})); unwanted != nil {
		unwanted.free()
	}
	return outcome == answered
}

// A placing is how far a Create has come.
type placing int

const (
	vacant placing = iota
	answered
	putOff
)

// place gives a Create's name to p, or frees the name if p is nil. It returns what is to be freed.
func (h *Hub) place(r *request, m *wire.Create, p *parameter) (_ placing, unwanted *parameter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.byName[m.Record.Name]
	switch {
	case h.postpone(r):
		return putOff, p
	case old != nil && old.ticket > m.Ticket || h.server == 0 && (h.holder != r.conn.session || h.ticket != m.Ticket):
		r.err = errSuperseded
		return answered, p
	case old != nil && old.ticket == m.Ticket: // this request has come before
		r.answer = old.found()
		return answered, p
	case old != nil && h.server == 0:
		r.err = fmt.Errorf("%w: it exists already", param.ErrConflict)
		return answered, p
	case old != nil:
		h.remove(old)
	}
	if p == nil {
		return vacant, old
	}
	h.changes.Add(1)
	h.add(p)
	r.answer = p.found()
	return answered, old
}

func (h *Hub) newParameter(s share) *parameter {
	if h.generation.InStep {
		s.stored.KeepUndo()
	}
	p, spec := &parameter{share: s, units: map[uint32]*unit{}}, s.stored.Spec()
	var cut param.Cut
	if spec.Kind != param.Table {
		cut = spec.Cut()
	}
	for block, part := range s.parts() {
		u := &unit{hub: h, part: part, tracks: map[*session]*track{}}
		if p.units[uint32(block)] = u; spec.Kind == param.Table {
			u.rowBytes = spec.Dim() * spec.Type.Size()
		} else {
			from, to := cut.Span(block)
			u.blockBytes = (to - from) * spec.Type.Size()
		}
	}
	return p
}

func (h *Hub) add(p *parameter) {
	h.lastHandle++
	p.handle, h.byName[p.record.Name], h.byHandle[h.lastHandle] = h.lastHandle, p, p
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

func (h *Hub) drop(r *request, m wire.Drop) (ready bool) {
	h.mu.Lock()
	if h.postpone(r) {
		h.mu.Unlock()
		return false
	}
	removed := h.removeAll(m)
	h.mu.Unlock()
	for _, p := range removed {
		p.free()
	}
	return true
}
