package plan

import (
	"fmt"
	"slices"
)

// A Stage is how far an attempt has come.
type Stage int

// The stages, in order. Steps wait only during the first two.
const (
	Holding    Stage = iota + 1 // servers take in no pushes, and say which they have
	Cutting                     // those that are behind catch up, and all pin
	Writing                     // each writes its shards
	Committing                  // the steward writes the manifest
)

// An Attempt is a checkpoint in the making.
type Attempt struct {
	Number uint64
	Stage  Stage
	Ask    string // its ID; empty if the checkpoint is for moving shards
	Fit    Fit
	Marks  Marks  // from Cutting on; it has every parameter that belongs in the checkpoint
	Step   uint64 // from Writing on
}

// Stay reports whether the servers go on holding after the cut, so that the
// generation can end with nothing changed since.
func (a *Attempt) Stay() bool { return a.Ask == "" }

// Name returns the name of the checkpoint, from Writing on.
func (a *Attempt) Name() string { return Name(a.Number, a.Step) }

// Name returns the name of a checkpoint. Names sort by age.
func Name(number, step uint64) string { return fmt.Sprintf("%08d-step-%d", number, step) }

// A Fit says how well a cut lines up. An attempt that gets stuck is made again with the next.
type Fit int

// The fits.
const (
	WholeSteps  Fit = iota // a client that has pushed some parameters once more than others pushes those too
	WholePushes            // a push that one block has, all have
	AsItIs                 // a client has died in mid-push, so nothing is waited for
)

// Marks count, for each parameter and client, the pushes that have taken effect in this generation.
type Marks map[string]map[string]uint64

// A Commit is the outcome of writing a manifest.
type Commit struct {
	Attempt uint64
	Failure string
}

// checkpoint takes a Running plan's attempt one stage on, or starts one.
func (w *World) checkpoint(p *Plan, reports []*Report) {
	if p.Attempt == nil {
		if ask := &w.Ask; ask.ID != "" && ask.ID != p.Answer.Ask && ask.Generation == p.Generation {
			p.attempt(ask.ID, WholeSteps)
		} else if p.Unsettled && w.Calm && !w.Settings.Driven {
			p.attempt("", WholeSteps)
		}
		return
	}
	a, waiting := *p.Attempt, false
	var versions Versions
	for i, r := range reports {
		switch done := &r.Progress; {
		case done.Attempt != a.Number:
			waiting = true
		case done.Failure != "":
			p.end(Answer{Failure: fmt.Sprintf("server %s: %s", p.Servers[i].Address, done.Failure)})
			return
		case done.Stuck:
			p.attempt(a.Ask, min(a.Fit+1, AsItIs))
			return
		default:
			waiting, versions = waiting || done.Stage < min(a.Stage, Writing), versions.Join(done.Versions)
		}
	}
	switch step := w.Ask.Step; {
	case a.Ask != "" && a.Ask != w.Ask.ID:
		p.end(Answer{Failure: "another was asked for"})
	case waiting:
	case a.Stage == Holding:
		a.Stage, a.Marks, p.Attempt = Cutting, cut(reports, a.Fit), &a
	case a.Stage == Cutting && a.Ask != "" && step != nil && versions.Any && versions != (Versions{true, *step, *step}):
		p.end(Answer{Failure: fmt.Sprintf("the servers are at steps %d to %d, not at %d", versions.Lowest, versions.Highest, *step)})
	case a.Stage < Committing:
		a.Stage, a.Step, p.Attempt = a.Stage+1, versions.Highest, &a
	case w.Commit == nil || w.Commit.Attempt != a.Number:
	case w.Commit.Failure != "":
		p.end(Answer{Failure: w.Commit.Failure})
	default:
		kept := p.Checkpoints[max(0, len(p.Checkpoints)+1-max(1, w.Settings.Keep)):]
		p.Checkpoints = append(slices.Clone(kept), Checkpoint{a.Name(), a.Number, a.Step})
		if p.end(Answer{Name: a.Name()}); a.Stay() {
			p.fence()
		}
	}
}

func (p *Plan) attempt(ask string, fit Fit) {
	p.Attempts++
	p.Attempt = &Attempt{Number: p.Attempts, Stage: Holding, Ask: ask, Fit: fit}
}

func (p *Plan) end(answer Answer) {
	if answer.Ask = p.Attempt.Ask; answer.Ask != "" {
		p.Answer = answer
	} else {
		p.MoveFailure = answer.Failure
	}
	p.Attempt = nil
}

// cut returns the marks that every block has to reach. The first server has the
// last word on which parameters exist.
func cut(reports []*Report, fit Fit) Marks {
	marks, furthest := Marks{}, map[string]uint64{}
	for name := range reports[0].Progress.Marks {
		marks[name] = map[string]uint64{}
		for _, r := range reports {
			for client, pushes := range r.Progress.Marks[name] {
				if fit != AsItIs {
					marks[name][client], furthest[client] = max(marks[name][client], pushes), max(furthest[client], pushes)
				}
			}
		}
	}
	for _, clients := range marks {
		for client, pushes := range clients {
			if fit == WholeSteps && pushes+1 == furthest[client] {
				clients[client]++
			}
		}
	}
	return marks
}
