package simulation

import (
	"reflect"
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/step"
)

type server struct {
	process
	record  plan.Member
	units   map[int]*unit
	serving uint64 // the generation; 0 for none
	since   string // the checkpoint that was last restored or written
	clean   bool

	holding bool
	marks   plan.Marks
	cutFor  int // turns
	commit  *plan.Commit
}

type unit struct {
	contents
	undo, pin *contents

	// These last for a generation.
	clocks  *step.Clocks
	workers int
	open    []step.Leaf[float32]
	pushed  map[string]uint64 // by client
	steps   uint64
}

// A saved is a checkpoint in the vault.
type saved struct {
	units   map[int]contents
	meta    []byte
	whole   bool
	damaged bool
}

func (s *server) act() {
	if s.rand.IntN(s.lag) > 0 {
		return
	}
	v := s.look()
	if !v.has(s.id) || s.record.Draining && v.plan.Place(s.id) < 0 {
		s.dead = true
		if s.evict(s.id); s.record.Draining {
			s.replace(true)
		}
		return
	}
	if v.servers[0].ID == s.id {
		s.steer(v)
	}
	s.do(&v.plan)
	if i := slices.IndexFunc(v.servers, func(m plan.Member) bool { return m.ID == s.id }); !reflect.DeepEqual(v.servers[i], s.record) {
		s.put(func(v *view) {
			v.servers[slices.IndexFunc(v.servers, func(m plan.Member) bool { return m.ID == s.id })] = s.record
		})
	}
}

// steer is the steward's turn.
func (s *server) steer(v *view) {
	if a := v.plan.Attempt; a != nil && a.Stage == plan.Committing && a.Ask == v.ask.ID && (s.commit == nil || s.commit.Attempt != a.Number) {
		if s.commit = (&plan.Commit{Attempt: a.Number}); s.diskFails() {
			s.commit.Failure = "no space"
		} else {
			s.vault[a.Name()].meta, s.vault[a.Name()].whole = v.ask.Meta, true
		}
		return
	}
	next := plan.Decide(&plan.World{
		Settings: plan.Settings{Keep: 3, Driven: true, InStep: true},
		Plan:     v.plan, Members: v.servers, Regroup: v.regroup, Ask: v.ask, Calm: true, Commit: s.commit,
	})
	if !reflect.DeepEqual(next, v.plan) && s.newest().planRevision == v.planRevision {
		s.put(func(v *view) { v.plan, v.planRevision = next, v.planRevision+1 })
	}
}

func (s *server) do(p *plan.Plan) {
	r := &s.record.Report
	switch duty := p.Duty(s.id, r); duty {
	case plan.Discard:
		s.release()
		s.serving, s.units, *r = 0, nil, plan.Report{}
	case plan.Fence:
		s.fence(p)
	case plan.Restore, plan.Resume:
		s.release()
		*r = plan.Report{Generation: p.Generation, Phase: plan.Starting, Restores: p.Restores}
		if duty == plan.Resume {
			s.rewind(p.Step)
		} else if !s.restore(p) {
			r.Restores, r.Failure, r.Damaged = 0, "damaged", true
			return
		}
		for _, u := range s.units {
			u.clocks, u.open, u.pushed, u.steps = nil, nil, map[string]uint64{}, 0
		}
		s.serving = p.Generation
	case plan.Hold:
		s.hold(p.Attempt)
	case plan.Cut:
		s.cut(p.Attempt)
	case plan.Write:
		s.write(p.Attempt)
	case plan.Release:
		s.release()
	}
}

func (s *server) fence(p *plan.Plan) {
	s.release()
	s.serving = 0
	r := plan.Report{Generation: p.Generation, Phase: plan.Fencing, Restores: s.record.Report.Restores, CanRewind: true, Clean: s.clean, Since: s.since}
	for _, u := range s.units {
		r.Versions = r.Versions.Join(plan.Versions{Any: true, Lowest: u.version, Highest: u.version})
	}
	for _, u := range s.units {
		r.CanRewind = r.CanRewind && (u.version < r.Versions.Highest || u.undo != nil)
	}
	s.record.Report = r
}

func (s *server) rewind(to uint64) {
	for _, u := range s.units {
		if u.version > to && u.undo != nil && s.broken != noRewind {
			if s.broken == undoOnlyValues {
				u.undo.counter = u.counter
			}
			u.contents, u.undo, s.clean = *u.undo, nil, false
			s.fired["rewind"]++
		}
	}
}

func (s *server) restore(p *plan.Plan) bool {
	from, old := s.vault[p.From], s.units
	if s.units = map[int]*unit{}; p.From != "" && (from.damaged || !from.whole) {
		return false
	}
	for i, l := range layout {
		switch {
		case param.ServerOf(l.shard, len(p.Servers)) != p.Place(s.id):
		case s.broken == restoreOnlyLost && old[i] != nil:
			s.units[i] = old[i]
		case p.From == "":
			s.units[i] = new(unit)
		default:
			s.units[i] = &unit{contents: from.units[i]}
		}
	}
	s.since, s.clean = p.From, true
	return true
}

func (s *server) hold(a *plan.Attempt) {
	marks := plan.Marks{"w": {}, "t": {}}
	for i, u := range s.units {
		for client := range u.pushed {
			marks[layout[i].parameter][client] = max(marks[layout[i].parameter][client], u.steps)
		}
	}
	s.holding, s.cutFor, s.record.Report.Progress = true, 0, plan.Progress{Attempt: a.Number, Stage: plan.Holding, Marks: marks}
}

func (s *server) cut(a *plan.Attempt) {
	const patience = 30
	s.marks = a.Marks
	var versions plan.Versions
	pinned := 0
	for i, u := range s.units {
		if u.pin == nil && u.steps >= s.mark(i) {
			u.pin = new(u.contents)
		}
		if u.pin != nil {
			pinned, versions = pinned+1, versions.Join(plan.Versions{Any: true, Lowest: u.pin.version, Highest: u.pin.version})
		}
	}
	done := &s.record.Report.Progress
	if s.cutFor++; pinned == len(s.units) {
		done.Stage, done.Versions = plan.Cutting, versions
	} else if s.cutFor > patience {
		done.Stuck = true
	}
}

// mark returns the steps of this generation that a unit takes before it is pinned.
func (s *server) mark(i int) (steps uint64) {
	for _, pushes := range s.marks[layout[i].parameter] {
		steps = max(steps, pushes)
	}
	return steps
}

func (s *server) write(a *plan.Attempt) {
	done := &s.record.Report.Progress
	if s.diskFails() {
		done.Failure = "no space"
		return
	}
	if s.vault[a.Name()] == nil {
		s.vault[a.Name()] = &saved{units: map[int]contents{}}
	}
	s.since, s.clean, done.Stage = a.Name(), true, plan.Writing
	for i, u := range s.units {
		if s.broken == pinOnlyValues {
			u.pin.counter = u.counter
		}
		s.vault[a.Name()].units[i], s.clean = *u.pin, s.clean && u.version == u.pin.version
	}
}

func (s *server) release() {
	for _, u := range s.units {
		u.pin = nil
	}
	s.holding, s.marks, s.record.Report.Progress = false, nil, plan.Progress{}
}

// admits reports whether the server takes a request that comes from an order.
func (s *server) admits(o *order, i int) bool {
	u := s.units[i]
	return s.serving == o.generation || s.broken == noFence && s.serving != 0 && u != nil && u.clocks != nil && u.workers == o.workers
}

// pull reports whether a client that has made so many pushes can have its answer.
func (s *server) pull(i int, pushes uint64) (value uint64, ready bool) {
	return s.units[i].value, s.units[i].steps >= pushes || s.broken == pullsDoNotWait
}

// push takes in a worker's n-th push, and reports false if that has to come again later.
func (s *server) push(i int, o *order, client string, n uint64, partials []step.Leaf[float32]) bool {
	u := s.units[i]
	switch {
	case n <= u.pushed[client] && s.broken != duplicatesCount:
		return true
	case n > u.steps+1 || s.holding && u.pin == nil && n > s.mark(i):
		return false
	case u.clocks == nil:
		u.clocks, u.workers = new(step.NewClocks(o.workers)), o.workers
	}
	u.pushed[client] = n
	u.clocks.Tick(o.rank)
	for _, p := range partials {
		if at := step.FirstFrom(u.open, p.FirstLane); at < len(u.open) && u.open[at].FirstLane == p.FirstLane {
			u.open[at].Load += p.Load
		} else {
			u.open = slices.Insert(u.open, at, p)
		}
	}
	if u.clocks.FirstMissing(0) == o.workers {
		s.close(i, u)
	}
	return true
}

func (s *server) close(i int, u *unit) {
	tree := step.Tree[float32]{Leaves: u.open}
	tree.Join()
	for _, m := range tree.Merges {
		tree.Leaves[m.From].Load += tree.Leaves[m.Middle].Load
	}
	if i == 0 && u.version+1 == s.divergesAt {
		if s.broken != refusalIgnored {
			s.refused = s.serving
			return
		}
		tree.Leaves[0].Load = 0
	}
	u.undo, s.clean = new(u.contents), false
	u.take(tree.Leaves[0].Load)
	u.clocks.Advance()
	u.open, u.steps = nil, u.steps+1
}
