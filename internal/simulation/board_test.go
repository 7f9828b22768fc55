package simulation

import (
	"slices"

	"github.com/gradmesh/gradmesh/internal/plan"
)

// A view is the board at one revision.
type view struct {
	plan         plan.Plan
	planRevision int
	servers      []plan.Member
	workers      []string
	regroup      uint64
	ask          plan.Ask
	state        state
	outcome      *outcome
}

type outcome struct {
	digest uint64
	failed bool
}

func (v *view) has(id string) bool {
	return slices.Contains(v.workers, id) || slices.ContainsFunc(v.servers, func(m plan.Member) bool { return m.ID == id })
}

func (w *world) newest() *view { return w.views[len(w.views)-1] }

func (w *world) change(edit func(*view)) {
	v := *w.newest()
	v.servers, v.workers = slices.Clone(v.servers), slices.Clone(v.workers)
	edit(&v)
	w.views = append(w.views, &v)
}

func (w *world) evict(id string) {
	w.change(func(v *view) {
		v.servers = slices.DeleteFunc(v.servers, func(m plan.Member) bool { return m.ID == id })
		v.workers = slices.DeleteFunc(v.workers, func(other string) bool { return other == id })
	})
}

// A process sees the board late, and may skip revisions.
type process struct {
	*world
	id          string
	seen        int
	dead        bool
	pausedUntil int
	cutOffUntil int // from the board alone
}

func (p *process) base() *process { return p }
func (p *process) awake() bool    { return !p.dead && p.now >= p.pausedUntil }

func (p *process) look() *view {
	if p.now >= p.cutOffUntil {
		p.seen += p.rand.IntN(len(p.views) - p.seen)
	}
	return p.views[p.seen]
}

// put changes the board, if the process can reach it and is still a member.
func (p *process) put(edit func(*view)) bool {
	if p.now < p.cutOffUntil || !p.newest().has(p.id) {
		return false
	}
	p.change(edit)
	p.seen = len(p.views) - 1
	return true
}
