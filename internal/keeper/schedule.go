package keeper

import (
	"context"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/tick"
)

// scheduleInterval is how late a checkpoint may be asked for.
const scheduleInterval = 200 * time.Millisecond

// schedule asks for checkpoints as the settings say. Every server does, as a
// tensor may lie on just one of them; the board lets one ask through.
func (t *term) schedule(ctx context.Context) {
	if s := t.Board.View().Settings; s == nil || s.Driven {
		return
	}
	var last [2]string // the newest checkpoint, and the ask
	lastAt := time.Now()
	tick.Every(ctx, scheduleInterval, func() {
		v := t.Board.View()
		p, s := &v.Plan, v.Settings
		if now := [2]string{p.Newest().Name, v.Ask.ID}; now != last || p.Attempt != nil && !p.Attempt.Stay() {
			last, lastAt = now, time.Now()
		}
		asked := v.Ask.Generation == p.Generation && v.Ask.ID != p.Answer.Ask
		if s == nil || p.Phase != plan.Running || p.Place(t.id) < 0 || p.Attempt != nil || asked || t.isSaved(p, t.Host.Tally()) {
			return
		}
		passed, failed := time.Since(lastAt), p.Answer.Failure != "" && p.Attempts > p.Newest().Number
		if s.Every > 0 && passed >= s.Every || s.EverySteps > 0 && (!failed || passed >= t.Pace.Again) && t.Host.Step() >= p.Newest().Step+s.EverySteps {
			// If another has asked first, that will do.
			_ = t.seat.Put(ctx, v, map[cluster.Doc]any{cluster.AskDoc: plan.Ask{ID: cluster.NewID(), Generation: p.Generation}})
		}
	})
}
