package follow

import (
	"context"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/remote"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// lone is the guide to a server that is a cluster of one. It asks the server itself.
type lone struct {
	address   string
	options   remote.Options
	restoring atomic.Bool // it is up, and has no generation running
}

func idOf(s wire.Standing) id { return id{s.Start, s.Generation, s.Losses} }

func (g *lone) next(ctx context.Context, last id) (id, []string, error) {
	s, err := remote.Standing(ctx, g.address, wire.Await{}, g.options, g.restoring.Store)
	if err == nil && idOf(s) == last {
		// It is the client's session that has ended, and nothing is under way.
		s, err = remote.Standing(ctx, g.address, wire.Await{After: last.number, Start: last.run}, g.options, nil)
	}
	return idOf(s), []string{g.address}, err
}

func (*lone) during(ctx context.Context, _ id) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx) // the link to it breaks
}

func (*lone) confirms(i id, s wire.Standing) bool { return idOf(s) == i }

func (g *lone) prospect() prospect {
	if g.restoring.Load() {
		return prospect{missing: "server " + g.address + " is still restoring", restoring: true}
	}
	return prospect{missing: "server " + g.address + " is out of reach, or has given this client up"}
}

func (*lone) close() {}
