package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
)

// Regroup asks for a generation, and returns the Running plan that answers this
// request. It fails with ErrStale if another member asks meanwhile.
func (s *Seat) Regroup(ctx context.Context) (plan.Plan, error) {
	for {
		v := s.board.View()
		request := v.Regroup + 1
		if err := s.Put(ctx, v, map[Doc]any{RegroupDoc: request}); worthRepeating(err) {
			continue
		} else if err != nil {
			return plan.Plan{}, err
		}
		v, err := s.await(ctx, func(v *View) bool {
			return v.Plan.Regrouped == request || v.Regroup != request || v.Plan.Failure != "" || v.Outcome != nil
		})
		switch {
		case err != nil:
			return plan.Plan{}, err
		case v.Plan.Failure != "":
			return plan.Plan{}, errors.New(v.Plan.Failure)
		case v.Outcome != nil:
			return plan.Plan{}, ErrOver
		case v.Regroup != request:
			return plan.Plan{}, fmt.Errorf("%w: another member has asked for a generation", ErrStale)
		case v.Plan.Phase == plan.Running:
			return v.Plan, nil
		}
		// The answer came and went before it was seen.
	}
}

// ErrOver says that a request has no answer, because the job has an Outcome.
var ErrOver = errors.New("the job is over")

func worthRepeating(err error) bool { return errors.Is(err, ErrStale) && !errors.Is(err, ErrLost) }

// Checkpoint asks for one, after any that is already asked for, and returns its
// name when it is whole. It calls pinned exactly once: when steps may go on, which
// they also may after a failure. The end of the generation is ErrUnavailable.
func (s *Seat) Checkpoint(ctx context.Context, ask plan.Ask, pinned func()) (name string, err error) {
	if pinned == nil {
		pinned = func() {}
	}
	pinned = sync.OnceFunc(pinned)
	defer pinned()

	ask.ID = cmp.Or(ask.ID, NewID())
	lapsed := func(v *View) bool { return v.Plan.Generation > ask.Generation || v.Outcome != nil }
	var v *View
	for err = ErrStale; worthRepeating(err); {
		v, err = s.await(ctx, func(v *View) bool {
			free := v.Ask.ID == v.Plan.Answer.Ask || v.Ask.Generation != ask.Generation
			return lapsed(v) || v.Plan.Generation == ask.Generation && free
		})
		if err == nil && !lapsed(v) {
			err = s.Put(ctx, v, map[Doc]any{AskDoc: ask})
		}
	}
	if err == nil {
		v, err = s.await(ctx, func(v *View) bool {
			if a := v.Plan.Attempt; a != nil && a.Ask == ask.ID && a.Stage >= plan.Writing {
				pinned()
			}
			return v.Plan.Answer.Ask == ask.ID || v.Ask.ID != ask.ID || lapsed(v)
		})
	}
	if err != nil {
		return "", err
	}
	switch answer := v.Plan.Answer; {
	case answer.Ask == ask.ID && answer.Failure == "":
		return answer.Name, nil
	case v.Plan.Generation > ask.Generation:
		return "", fmt.Errorf("%w: the checkpoint was dropped, as generation %d has ended", param.ErrUnavailable, ask.Generation)
	case answer.Ask == ask.ID:
		return "", fmt.Errorf("the checkpoint was dropped: %s", answer.Failure)
	case v.Outcome != nil:
		return "", ErrOver
	}
	return "", fmt.Errorf("%w: a later checkpoint has replaced the answer about this one", param.ErrUnavailable)
}
