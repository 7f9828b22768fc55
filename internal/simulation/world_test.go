package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gradmesh/gradmesh/internal/plan"
)

// A world is one schedule.
type world struct {
	rand   *rand.Rand
	broken breach
	now    int
	fired  map[string]int

	actors  []actor
	byID    map[string]actor
	network []message
	views   []*view
	vault   map[string]*saved
	later   map[int][]func()

	divergesAt uint64 // the step whose sum is not finite; 0 for none
	refused    uint64 // the generation in which that was found
	badDisk    bool
	lag        int // how many times slower than workers the servers act on the board

	serversLost int
}

type actor interface {
	act()
	base() *process
}

// A message is delivered at any time, and stays on its way if the receiver is not ready for it.
type message struct {
	from, to *process
	deliver  func() bool
	due      int
}

func (p *process) send(to *process, fn func()) {
	p.post(to, func() bool { fn(); return true })
}

func (p *process) post(to *process, deliver func() bool) {
	m := message{p, to, deliver, p.now}
	if p.rand.IntN(64) == 0 {
		m.due += p.rand.IntN(2 * lease)
	}
	p.network = append(p.network, m)
}

func (w *world) diskFails() bool {
	if !w.badDisk || w.rand.IntN(8) > 0 {
		return false
	}
	w.fired["full disk"]++
	return true
}

func (w *world) start(a actor, id string, join func(*view)) {
	w.change(join)
	*a.base() = process{world: w, id: id, seen: len(w.views) - 1}
	w.actors, w.byID[id] = append(w.actors, a), a
}

func (w *world) startServer(spare bool) {
	s := &server{record: plan.Member{Server: plan.Server{ID: fmt.Sprint("s", len(w.byID))}, Spare: spare}}
	w.start(s, s.record.ID, func(v *view) { v.servers = append(v.servers, s.record) })
}

func (w *world) startWorker() {
	id := fmt.Sprint("w", len(w.byID))
	w.start(new(worker), id, func(v *view) { v.workers = append(v.workers, id) })
}

func (w *world) withinLease(fn func()) {
	at := w.now + 1 + w.rand.IntN(lease)
	w.later[at] = append(w.later[at], fn)
}

// play runs a schedule, and returns the promise that it breaks.
func play(seed uint64, broken breach, fired map[string]int) error {
	const patience = 300_000 // turns; twenty times what a long schedule takes
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), broken: broken, fired: fired,
		byID: map[string]actor{}, views: []*view{{}}, vault: map[string]*saved{}, later: map[int][]func(){},
	}
	if w.badDisk = w.rand.IntN(4) == 0; w.rand.IntN(16) == 0 {
		w.divergesAt = 1 + w.rand.Uint64N(lastStep)
	}
	w.lag = []int{1, 1, 4, 40}[w.rand.IntN(4)]
	for range 1 + w.rand.IntN(3) {
		w.startServer(false)
	}
	for range 1 + w.rand.IntN(lanes) {
		w.startWorker()
	}
	w.scheduleFaults()
	for ; w.newest().outcome == nil; w.now++ {
		for _, fn := range w.later[w.now] {
			fn()
		}
		if w.turn(); w.now > patience {
			v := w.newest()
			return fmt.Errorf("the job hangs, with workers %v, servers %+v and the plan %+v", v.workers, v.servers, v.plan)
		} else if err := w.check(); err != nil {
			return err
		}
	}
	switch o := w.newest().outcome; {
	case o.failed != (w.divergesAt != 0):
		return fmt.Errorf("the job's failing is %v, and it diverges at step %d", o.failed, w.divergesAt)
	case !o.failed && o.digest != reference():
		return errors.New("the digest differs")
	}
	return nil
}

func (w *world) turn() {
	i := w.rand.IntN(len(w.actors) + len(w.network))
	if i < len(w.actors) {
		if a := w.actors[i]; a.base().awake() {
			a.act()
		} else if a.base().dead && len(w.actors) > 1 {
			w.actors = slices.Delete(w.actors, i, i+1)
		}
		return
	}
	// Of what a process sent before it died, some arrives.
	i -= len(w.actors)
	if m := w.network[i]; m.to.dead || m.from.dead && w.rand.IntN(2) == 0 || m.to.awake() && w.now >= m.due && m.deliver() {
		w.network = slices.Delete(w.network, i, i+1)
	}
}

// check holds at every turn.
func (w *world) check() error {
	switch p := &w.newest().plan; {
	case p.Failure != "":
		return errors.New(p.Failure)
	case p.Losses > 0 && w.serversLost == 0:
		return errors.New("the job went back to a checkpoint, though no server was lost")
	}
	return nil
}
