package keeper

import (
	"context"
	"fmt"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/status"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Greet implements hub.Keeper.
func (k *Keeper) Greet(hello *wire.Hello) error {
	switch {
	case !k.isLone():
		return fmt.Errorf("%w: it is in a cluster, whose servers may change; open %sHOST:PORT/%s in place of its address", wire.ErrFenced, cluster.Scheme, k.Job)
	case hello.Servers > 1:
		return fmt.Errorf("%w: it writes checkpoints by itself, which would not fit those of the other servers in the list; join them with --cluster",
			param.ErrConflict)
	}
	return wire.ErrFollow
}

// Describe implements hub.Keeper.
func (k *Keeper) Describe(s *status.Server) {
	v := k.Board.View()
	s.Generation, s.Checkpoint = v.Plan.Generation, v.Plan.Newest().Name
	k.mu.Lock()
	t := k.term
	k.mu.Unlock()
	switch s.Steward = t != nil && t.isSteward(v); {
	case k.isDraining():
		s.Role = "draining"
	case t != nil && v.Plan.Place(t.id) >= 0:
		s.Role = "server"
	case t != nil && k.Spare:
		s.Role = "spare"
	default:
		s.Role = "joining"
	}
}

// Ready reports whether the server is a member that means to stay and, if it is alone, serves.
func (k *Keeper) Ready() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.term != nil && !k.isDraining() && (k.standing != nil || !k.isLone())
}

// stand notes that a generation is running.
func (t *term) stand(p *plan.Plan) {
	s := t.origin
	s.Generation, s.Losses, s.Start = p.Generation, p.Losses, t.run
	t.setStanding(&s)
}

func (t *term) setStanding(s *wire.Standing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s != nil && t.standing != nil {
		return // it has been noted
	}
	close(t.stirred)
	t.standing, t.stirred = s, make(chan struct{})
}

// Standing implements hub.Keeper.
func (k *Keeper) Standing(ctx context.Context, m wire.Await) (wire.Standing, error) {
	for {
		k.mu.Lock()
		s, stirred := k.standing, k.stirred
		k.mu.Unlock()
		if s != nil && (s.Generation > m.After || m.Start != "" && m.Start != s.Start) {
			return *s, nil
		}
		select {
		case <-stirred:
		case <-ctx.Done():
			return wire.Standing{}, ctx.Err()
		case <-k.done:
			if k.err != nil {
				return wire.Standing{}, fmt.Errorf("%w: %s", param.ErrUnavailable, k.err.Error())
			}
			<-ctx.Done() // the server is closing, and may be started again
			return wire.Standing{}, ctx.Err()
		}
	}
}
