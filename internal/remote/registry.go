package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A registry is the parameters that the client knows.
type registry struct {
	mu     sync.Mutex
	byName map[string]*parameter
	// byHandle, the first server's, also has those whose publication is in doubt.
	byHandle map[uint32]*parameter
}

// askAbout finds or creates a parameter: on the first server, which has the
// last word on names, and then on the rest.
func (l *Link) askAbout(ctx context.Context, op wire.Op, message any) (*parameter, error) {
	found, err := askEach[wire.Found](ctx, l.servers[:1], op, message)
	if err != nil {
		return nil, err
	}
	if found[0].Record.Spec, err = found[0].Record.Resolve(); err != nil {
		return nil, l.servers[0].named(err)
	}
	rest, err := askEach[wire.Found](ctx, l.servers[1:], op, message)
	if op == wire.OpFind && errors.Is(err, param.ErrNotFound) {
		return nil, fmt.Errorf("%w: the first server has it, but another does not, and may have been restarted: %s", param.ErrUnavailable, err.Error())
	} else if err != nil {
		return nil, err
	}
	for i, f := range rest {
		if f.Ticket != found[0].Ticket {
			return nil, l.servers[1+i].named(fmt.Errorf("%w: its parameter of this name belongs to another job", param.ErrConflict))
		}
		if ours, theirs := found[0].Record.Optimizer, f.Record.Optimizer; !bytes.Equal(wire.Marshal(ours), wire.Marshal(theirs)) {
			return nil, l.servers[1+i].named(fmt.Errorf("%w: its rule %s is not the first server's: it has %+v, not %+v",
				param.ErrConflict, ours.Rule, theirs.Traits, ours.Traits))
		}
	}
	return newParameter(l, append(found, rest...)), nil
}

func (l *Link) known(name string) *parameter {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName[name]
}

// remember returns the one parameter that numbers this client's pushes to p.
// A second would count from 1 again, and its pushes would be taken for duplicates.
func (l *Link) remember(p *parameter) *parameter {
	l.mu.Lock()
	defer l.mu.Unlock()
	p = cmp.Or(l.byHandle[p.handles[0]], p)
	l.byName[p.record.Name], l.byHandle[p.handles[0]] = p, p
	return p
}

// Find implements link.Link.
func (l *Link) Find(ctx context.Context, name string) (link.Param, error) {
	if p := l.known(name); p != nil {
		return p, nil
	}
	if len(name) > param.MaxNameBytes {
		return nil, param.ErrNotFound
	}
	// This client's own half-made parameter would be found, on some servers.
	if err := l.claiming.take(ctx); err != nil {
		return nil, err
	}
	defer l.claiming.give()
	p, err := l.askAbout(ctx, wire.OpFind, wire.Find{Name: name})
	if err != nil {
		return nil, err
	}
	return l.remember(p), nil
}

// Declare implements link.Link.
func (l *Link) Declare(ctx context.Context, spec param.Spec, values []byte) (link.Param, error) {
	if l.known(spec.Name) == nil {
		err := l.claimed(ctx, wire.Claim{Name: spec.Name}, func(c *claim) error {
			p, err := l.create(ctx, c, param.Record{Spec: spec})
			if err != nil || values == nil {
				return err
			}
			return p.transfer(ctx, wire.Write, &param.Block{To: spec.Bound() * spec.Dim(), Arrays: [][]byte{values}})
		})
		if err != nil {
			return nil, err
		}
	}
	return l.Find(ctx, spec.Name)
}
