package simulation

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/plan"
)

// A state is what a leader needs besides the parameters. Only validation changes it.
type state struct {
	ValidatedAt, Tuning uint64
	Restores            uint64
}

// A leader does one thing in each turn, so that it can die between any two.
type leader struct {
	*process
	regroup uint64
	plan    *plan.Plan // nil while it waits for one
	crew    []string
	state   state
	step    uint64
	busy    int // workers
	read    []uint64
	ask     string
	waitFor plan.Stage // of the attempt; Committing for its end
}

func (l *leader) act(v *view) {
	switch {
	case v.outcome != nil:
	case l.regroup == 0:
		l.askForGeneration()
	case l.plan == nil:
		if v.plan.Phase == plan.Running && v.plan.Regrouped == l.regroup {
			l.begin(v)
		}
	case l.refused == l.plan.Generation:
		l.put(func(v *view) { v.outcome = &outcome{failed: true} })
	case v.plan.Generation != l.plan.Generation || slices.ContainsFunc(l.crew, func(id string) bool { return !v.has(id) }):
		l.askForGeneration()
	case l.busy > 0:
	case l.ask != "":
		l.awaitCheckpoint(v)
	case l.step%validateEvery == 0 && l.state.ValidatedAt < l.step:
		l.validate()
	case l.step == lastStep:
		l.put(func(v *view) { v.outcome = &outcome{digest: l.state.Tuning} })
	case min(len(v.workers), lanes) > len(l.crew):
		l.askForGeneration()
	case v.plan.Attempt == nil && (v.ask.ID == v.plan.Answer.Ask || v.ask.Generation != l.plan.Generation) && l.rand.IntN(2) == 0:
		l.askForCheckpoint(v.plan.Unsettled)
	default:
		l.order()
	}
}

func (l *leader) askForGeneration() {
	l.put(func(v *view) {
		v.regroup++
		*l = leader{process: l.process, regroup: v.regroup}
	})
}

func (l *leader) begin(v *view) {
	l.plan, l.crew, l.state, l.step = &v.plan, v.workers[:min(len(v.workers), lanes)], v.state, v.plan.Step
	if l.state.Restores != v.plan.Restores {
		if l.state = (state{}); v.plan.From != "" {
			_ = json.Unmarshal(l.vault[v.plan.From].meta, &l.state)
		}
		l.state.Restores = v.plan.Restores
	}
}

// validate reads one unit in each turn.
func (l *leader) validate() {
	if unit := len(l.read); unit < units {
		if s := l.holder(l.plan.Servers, unit); s.awake() && s.serving == l.plan.Generation {
			l.read = append(l.read, s.units[unit].value)
		}
		return
	}
	next := state{l.step, kernel.Mix64(l.state.Tuning + hash([units]uint64(l.read))), l.state.Restores}
	if l.put(func(v *view) { v.state = next }) {
		l.state, l.read = next, nil
	}
}

func (l *leader) askForCheckpoint(toMove bool) {
	meta, _ := json.Marshal(l.state)
	ask := plan.Ask{ID: fmt.Sprint(l.id, l.now), Generation: l.plan.Generation, Step: new(l.step), Meta: meta}
	if l.broken == anyStepWillDo {
		ask.Step = nil
	}
	switch {
	case !l.put(func(v *view) { v.ask = ask }):
	case toMove:
		l.ask, l.waitFor = ask.ID, plan.Committing
	case l.rand.IntN(3) > 0: // or else it loses patience, and trains on
		l.ask, l.waitFor = ask.ID, plan.Writing
	}
}

func (l *leader) awaitCheckpoint(v *view) {
	switch a := v.plan.Attempt; {
	case l.waitFor == plan.Committing && v.plan.Answer.Ask == l.ask:
		l.askForGeneration()
	case l.waitFor == plan.Writing && (v.plan.Answer.Ask == l.ask || a != nil && a.Ask == l.ask && a.Stage >= plan.Writing):
		l.ask = ""
	}
}

func (l *leader) order() {
	to, generation := min(l.step+1+l.rand.Uint64N(validateEvery), (l.step/validateEvery+1)*validateEvery), l.plan.Generation
	for rank, id := range l.crew {
		o := &order{generation, l.plan.Servers, rank, len(l.crew), l.plan.Step, to, l.state.Tuning, func() {
			if l.plan != nil && l.plan.Generation == generation {
				l.busy--
			}
		}}
		w := l.byID[id].(*worker)
		l.send(&w.process, func() { w.obey(o) })
	}
	l.busy, l.step = len(l.crew), to
}
