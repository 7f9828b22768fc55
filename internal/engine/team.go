package engine

import (
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/pipeline"
	"github.com/gradmesh/gradmesh/internal/trace"
)

// A team is the devices that take a run through the graph: all those of a
// placement, or else one. It is the pipeline.Work of its pipeline.
type team struct {
	pipeline *pipeline.Pipeline
	workers  []*worker // by slot
	*deal
}

// A deal hands runs to whichever teams are free.
type deal struct {
	runs  int
	begin func(w *worker, run int)
	end   func(w *worker, run int) error

	mu   sync.Mutex
	next int
	err  error // the first; those after it may be its echoes
}

// newTeam makes a team of so many devices of the list, from the given one.
func (e *Engine) newTeam(d Devices, first, size int) *team {
	t := new(team)
	var tracks []*trace.Track
	for i := range size {
		tracks = append(tracks, d.Trace.Track(first+i))
	}
	for slot := range d.List[first].Contexts {
		var contexts []device.Device
		for _, dev := range d.List[first:][:size] {
			contexts = append(contexts, dev.Contexts[slot])
		}
		w := &worker{engine: e, run: e.program.NewRun(contexts...), whole: make([]allRows, len(e.params))}
		w.store, t.workers = w, append(t.workers, w)
	}
	t.pipeline = pipeline.New(tracks, len(t.workers))
	return t
}

// each does so many runs of a plan, until one fails.
func (e *Engine) each(plan *pipeline.Plan, runs int, begin func(w *worker, run int), end func(w *worker, run int) error) error {
	d, n := &deal{runs: runs, begin: begin, end: end}, min(runs, len(e.teams))
	parallel.For(n, n, func(i int) {
		t := e.teams[i]
		t.deal = d
		t.pipeline.Run(plan, t)
	})
	return d.err
}

// Begin implements pipeline.Work.
func (t *team) Begin(slot int) bool {
	w := t.workers[slot]
	t.mu.Lock()
	w.number, t.next = t.next, t.next+1
	more := w.number < t.runs && t.err == nil
	if t.mu.Unlock(); more {
		t.begin(w, w.number)
	}
	return more
}

// Do implements pipeline.Work.
func (t *team) Do(slot, task int) error { return t.workers[slot].run.Do(task) }

// End implements pipeline.Work.
func (t *team) End(slot int, err error) {
	w := t.workers[slot]
	if err == nil {
		err = t.end(w, w.number)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && t.err == nil {
		if t.err = err; w.engine.mirror != nil && w.engine.mirror.cancel != nil {
			w.engine.mirror.cancel()
		}
	}
}

// Describe implements pipeline.Work.
func (t *team) Describe(slot int) any {
	w := t.workers[slot]
	if !w.training {
		return nil
	}
	return struct {
		Step  uint64 `json:"step"`
		Lanes string `json:"lanes"`
	}{w.step, fmt.Sprint(w.partial.FirstLane, "-", w.partial.FirstLane+w.partial.Lanes-1)}
}
