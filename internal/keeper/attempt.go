package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/hub"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// written is what a server tells the steward of its part of a checkpoint.
type written struct {
	Part        json.RawMessage
	Initialised bool // only the first server knows
	Unchanged   bool // since the checkpoint before
}

func (t *term) startHold(p *plan.Plan) {
	a, done := p.Attempt, &t.member.Report.Progress
	*done = plan.Progress{Attempt: a.Number, Stage: plan.Holding}
	if p.Newest().Number+1 == a.Number {
		t.lapses = 0 // the last attempt succeeded
	}
	var err error
	if t.hold, err = t.Host.Hold(a.Stay()); err != nil {
		t.giveUp(err)
		return
	}
	done.Marks = t.hold.Marks
	t.limitHold(0)
}

// limitHold bounds the wait for the next stage. The bound doubles each time that
// it is met, so that a slow cluster gets its checkpoint in the end.
func (t *term) limitHold(extra time.Duration) {
	t.lapse = time.After(t.Pace.Hold<<min(t.lapses, 6) + extra)
}

func (t *term) cut(ctx context.Context, d duty, a *plan.Attempt) {
	hold, patience := t.hold, t.Pace.Stuck
	if t.lapse = nil; a.Fit != plan.WholeSteps {
		patience *= 3 // the pushes are on their way, unless their client is dead
	}
	t.work.start(ctx, &t.tasks, d, func(ctx context.Context) func(bool) {
		versions, err := hold.Cut(ctx, a.Marks, patience)
		return func(wanted bool) {
			switch {
			case !wanted:
			case errors.Is(err, hub.ErrStuck):
				t.release()
				t.member.Report.Progress = plan.Progress{Attempt: a.Number, Stage: plan.Holding, Stuck: true}
			case err != nil:
				t.giveUp(err)
			default:
				t.member.Report.Progress = plan.Progress{Attempt: a.Number, Stage: plan.Cutting, Versions: versions}
				t.limitHold(0)
			}
		}
	})
}

func (t *term) write(ctx context.Context, d duty, p *plan.Plan) {
	a, hold, share := p.Attempt, t.hold, param.ShareOf(p.Place(t.id), len(p.Servers))
	sources, err := hold.Sources(a.Marks)
	if t.lapse = nil; err != nil {
		t.giveUp(err)
		return
	}
	w := written{Initialised: hold.Initialised, Unchanged: t.isSaved(p, hold.Tally())}
	t.mu.Lock()
	maps.DeleteFunc(t.saved, func(name string, _ uint64) bool { return name != p.Newest().Name })
	t.saved[a.Name()] = hold.Tally()
	t.mu.Unlock()
	t.work.start(ctx, &t.tasks, d, func(ctx context.Context) func(bool) {
		began := time.Now()
		w.Part, err = checkpoint.Write(ctx, t.vault, a.Name(), share, sources, t.Hub.Threads)
		return func(wanted bool) {
			switch done := &t.member.Report.Progress; {
			case !wanted:
			case err != nil:
				t.giveUp(err)
			default:
				if done.Stage, done.Written = plan.Writing, wire.Marshal(w); a.Stay() {
					t.limitHold(3 * time.Since(began)) // others may have more to write
				} else {
					t.release()
				}
			}
		}
	})
}

// giveUp ends the server's part in an attempt, which then fails.
func (t *term) giveUp(why error) {
	t.work.cancel()
	t.release()
	done := &t.member.Report.Progress
	*done = plan.Progress{Attempt: done.Attempt, Failure: why.Error()}
	t.log.Warn("gave a checkpoint up", "attempt", done.Attempt, "error", why)
}

func (t *term) release() {
	if t.hold != nil {
		t.hold.Release()
	}
	t.hold, t.lapse = nil, nil
}
