package simulation

import (
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/step"
)

// An order has a worker take the steps up to one, and then settle.
type order struct {
	generation    uint64
	servers       []plan.Server
	rank, workers int
	first, to     uint64 // first is where the generation began
	tuning        uint64
	settled       func()
}

type worker struct {
	process
	leader *leader

	order   *order
	step    uint64
	values  [units]uint64
	pulling bool
	missing int // answers
}

func (w *worker) act() {
	v := w.look()
	if !v.has(w.id) || w.broken == leaveEarly && w.step == lastStep && w.order.settled == nil {
		w.dead = true
		w.evict(w.id)
		return
	}
	if v.workers[0] == w.id {
		if w.leader == nil {
			w.leader = &leader{process: &w.process}
		}
		w.leader.act(v)
	}
	switch o := w.order; {
	case o == nil || o.settled == nil || w.missing > 0:
	case !w.pulling:
		w.pull(o)
	case w.step == o.to:
		w.send(&w.process, o.settled)
		o.settled, w.pulling = nil, false
	default:
		w.push(o)
		w.step, w.pulling = w.step+1, false
	}
}

func (w *worker) obey(o *order) {
	if w.order != nil && o.generation < w.order.generation {
		return
	}
	if w.order == nil || o.generation > w.order.generation {
		w.step, w.pulling, w.missing = o.first, false, 0
	}
	w.order = o
}

// holder returns the server that has a unit, in a generation.
func (w *world) holder(servers []plan.Server, unit int) *server {
	return w.byID[servers[param.ServerOf(layout[unit].shard, len(servers))].ID].(*server)
}

// request has a server do something, unless the order's generation has ended there.
func (w *worker) request(o *order, unit int, do func(*server) bool) {
	s := w.holder(o.servers, unit)
	w.post(&s.process, func() bool { return !s.admits(o, unit) || do(s) })
}

func (w *worker) pull(o *order) {
	w.pulling = true
	pushes := w.step - o.first
	for unit := range layout {
		if w.broken == pullOnlyNeeded && unit == units-1 && w.step < o.to {
			continue
		}
		w.missing++
		w.request(o, unit, func(s *server) bool {
			value, ready := s.pull(unit, pushes)
			if ready {
				w.send(&w.process, func() {
					if w.order.generation == o.generation {
						w.values[unit], w.missing = value, w.missing-1
					}
				})
			}
			return ready
		})
	}
}

func (w *worker) push(o *order) {
	n := w.step - o.first + 1
	for unit := range layout {
		var partials []step.Leaf[float32]
		for _, run := range step.Deal(lanes, o.workers, o.rank).Runs() {
			partials = append(partials, step.Leaf[float32]{Partial: step.Partial{FirstLane: run.First}, Load: gradient(w.values, o.tuning, unit, run)})
		}
		// A cut connection has a push sent again.
		for again := true; again; again = w.rand.IntN(16) == 0 {
			w.request(o, unit, func(s *server) bool { return s.push(unit, o, w.id, n, partials) })
		}
	}
}
