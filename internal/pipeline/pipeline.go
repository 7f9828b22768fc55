// Package pipeline runs a graph of tasks on devices that each have one thread
// and a queue, with several runs of the graph under way at once. It decides
// when a task runs; its callers make sure that no result can depend on that.
package pipeline

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/trace"
)

// A Task is a piece of a run.
type Task struct {
	Device int
	Needs  []int // earlier tasks
	// Of the tasks that are ready, a device takes those of the oldest run, and of
	// them the one with the lowest rank.
	Rank          int
	Kind, Subject string // for a trace
}

// A Plan is the tasks of one run. It never changes.
type Plan struct {
	tasks []Task
	frees [][]int // the tasks that need each
}

// NewPlan returns the plan of some tasks.
func NewPlan(tasks []Task) *Plan {
	p := &Plan{tasks, make([][]int, len(tasks))}
	for i, t := range tasks {
		for _, need := range t.Needs {
			if need >= i {
				panic("pipeline: a task needs a later one")
			}
			p.frees[need] = append(p.frees[need], i)
		}
	}
	return p
}

// Work is a supply of runs. A run has a slot to itself, from Begin to End.
type Work interface {
	// Begin takes the next run, if there is one. It must be quick.
	Begin(slot int) bool
	// Do runs a task, on its device's thread.
	Do(slot, task int) error
	// End follows a run's last task, or the first that fails. It must be quick.
	End(slot int, err error)
	// Describe says which run is in a slot, for a trace.
	Describe(slot int) any
}

// A Pipeline serves one goroutine at a time.
type Pipeline struct {
	// An input tends to arrive sooner than a sleeping thread wakes. But with more
	// devices than cores, one that looks for it keeps another from making it.
	spins bool

	// mu guards the queues and the fields below, and is held for Begin and End.
	mu      sync.Mutex
	devices []*device
	slots   []slot
	plan    *Plan
	work    Work
	begun   int // runs
	active  int
	over    atomic.Bool
}

type device struct {
	queue  []entry // the next is last
	queued atomic.Int64
	wake   sync.Cond
	track  *trace.Track
	idle   time.Time // since when, if there is a track
}

type entry struct{ age, rank, slot, task int }

type slot struct {
	age, left int
	missing   []int // each task's needs that are not met yet
}

// New returns a pipeline with a device for each track, which may be nil, and
// room for so many runs at once.
func New(tracks []*trace.Track, slots int) *Pipeline {
	p := &Pipeline{spins: len(tracks) <= runtime.GOMAXPROCS(0), slots: make([]slot, slots)}
	for _, track := range tracks {
		p.devices = append(p.devices, &device{track: track, wake: sync.Cond{L: &p.mu}})
	}
	return p
}

// Run does all the work's runs, and returns when no task is running. After a
// task has failed, no other starts.
func (p *Pipeline) Run(plan *Plan, work Work) {
	p.plan, p.work, p.begun, p.active = plan, work, 0, 0
	for _, d := range p.devices {
		d.queue = d.queue[:0]
		d.queued.Store(0)
	}
	for s := 0; s < len(p.slots) && p.begin(s); {
		s++
	}
	if p.active == 0 {
		return
	}
	p.over.Store(false)
	var others sync.WaitGroup
	for _, d := range p.devices[1:] {
		others.Go(func() { p.serve(d) })
	}
	p.serve(p.devices[0])
	others.Wait()
}

func (p *Pipeline) begin(at int) bool {
	if !p.work.Begin(at) {
		return false
	}
	s := &p.slots[at]
	s.age, s.left, s.missing = p.begun, len(p.plan.tasks), s.missing[:0]
	p.begun, p.active = p.begun+1, p.active+1
	for i := range p.plan.tasks {
		if s.missing = append(s.missing, len(p.plan.tasks[i].Needs)); s.missing[i] == 0 {
			p.enqueue(at, i)
		}
	}
	return true
}

func (p *Pipeline) enqueue(slot, task int) {
	t := &p.plan.tasks[task]
	d, e := p.devices[t.Device], entry{p.slots[slot].age, t.Rank, slot, task}
	at, _ := slices.BinarySearchFunc(d.queue, e, func(a, b entry) int { return cmp.Or(b.age-a.age, b.rank-a.rank) })
	d.queue = slices.Insert(d.queue, at, e)
	d.queued.Add(1)
	d.wake.Signal()
}

// serve is a device's thread.
func (p *Pipeline) serve(d *device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for waited := true; ; waited = false {
		if len(d.queue) == 0 {
			if p.spins {
				p.mu.Unlock()
				parallel.Await(func() bool { return d.queued.Load() > 0 || p.over.Load() })
				p.mu.Lock()
			}
			for waited = true; len(d.queue) == 0 && !p.over.Load(); {
				d.wake.Wait()
			}
		}
		if p.over.Load() {
			return
		}
		e := d.queue[len(d.queue)-1]
		d.queue = d.queue[:len(d.queue)-1]
		d.queued.Add(-1)
		p.finish(e, p.do(d, e, waited))
	}
}

// do runs a task, without the lock.
func (p *Pipeline) do(d *device, e entry, waited bool) error {
	p.mu.Unlock()
	defer p.mu.Lock()
	if d.track == nil {
		return p.work.Do(e.slot, e.task)
	}
	start, t := time.Now(), &p.plan.tasks[e.task]
	err := p.work.Do(e.slot, e.task)
	end := time.Now()
	if waited && !d.idle.IsZero() {
		d.track.Span("wait", "for input", d.idle, start, nil)
	}
	d.track.Span(t.Kind, t.Subject, start, end, p.work.Describe(e.slot))
	d.idle = end
	return err
}

func (p *Pipeline) finish(e entry, err error) {
	if p.over.Load() {
		return // another task has failed, and this one's error would be an echo
	}
	s := &p.slots[e.slot]
	for _, next := range p.plan.frees[e.task] {
		if s.missing[next]--; s.missing[next] == 0 {
			p.enqueue(e.slot, next)
		}
	}
	if s.left--; s.left > 0 && err == nil {
		return
	}
	p.work.End(e.slot, err)
	if p.active--; err != nil || !p.begin(e.slot) && p.active == 0 {
		p.over.Store(true)
		for _, d := range p.devices {
			d.wake.Signal()
		}
	}
}
