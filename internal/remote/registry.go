package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A registry is the parameters that the client knows, and its claim to create more.
type registry struct {
	mu     sync.Mutex
	byName map[string]*parameter
	// byHandle, the first server's, also has those whose publication is in doubt.
	byHandle map[uint32]*parameter

	claiming turn // held while a claim is made and used; it guards init
	init     *claim
}

// A turn is a lock that a context can stop waiting for.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

func newRegistry() registry {
	return registry{byName: map[string]*parameter{}, byHandle: map[uint32]*parameter{}, claiming: make(turn, 1)}
}

// A claim is the right to create parameters, which the first server gives to
// one client at a time.
type claim struct {
	ticket  uint64
	created []string
}

var errSuperseded = fmt.Errorf("%w: this client was out of touch, and has lost its turn to create the parameters", param.ErrConflict)

// claim returns a ticket, or 0 if the claim is needless.
func (l *Link) claim(ctx context.Context, m wire.Claim) (ticket uint64, err error) {
	grants, err := askEach[wire.Grant](ctx, l.servers[:1], wire.OpClaim, m)
	if err == nil {
		switch g := grants[0]; {
		case l.init != nil && g.Ticket != 0 && g.Ticket != l.init.ticket:
			l.withdraw()
			return 0, errSuperseded
		case g.Abandoned != 0:
			err = tellEach(ctx, l.servers, wire.OpDrop, wire.Drop{Ticket: g.Abandoned})
		}
	}
	if err == nil {
		return grants[0].Ticket, nil
	} else if l.init == nil {
		l.withdraw()
	}
	return 0, err
}

// withdraw gives up whatever has been claimed.
func (l *Link) withdraw() { broadcast(l.servers[:1], wire.OpRelease, wire.Release{}).post() }

// discard takes back parameters that have not been published.
func (l *Link) discard(ticket uint64, names []string) {
	for _, name := range names {
		broadcast(l.servers, wire.OpDrop, wire.Drop{Ticket: ticket, Name: name}).post()
	}
}

// BeginInit implements link.Link.
func (l *Link) BeginInit(ctx context.Context) (chosen bool, err error) {
	if err := l.claiming.take(ctx); err != nil {
		return false, err
	}
	defer l.claiming.give()
	ticket, err := l.claim(ctx, wire.Claim{Init: true})
	if ticket != 0 && l.init == nil {
		l.init = &claim{ticket: ticket}
	}
	return ticket != 0, err
}

// FinishInit implements link.Link.
func (l *Link) FinishInit(ctx context.Context) error {
	if err := l.claiming.take(ctx); err != nil {
		return err
	}
	defer l.claiming.give()
	c := l.init
	if c == nil {
		return fmt.Errorf("%w: BeginInit has not chosen this client", param.ErrInvalid)
	}
	l.init = nil
	return l.publish(ctx, c, true)
}

func (l *Link) publish(ctx context.Context, c *claim, init bool) error {
	err := tellEach(ctx, l.servers[:1], wire.OpRelease, wire.Release{Ticket: c.ticket, Init: init})
	if err != nil {
		// It may have got through all the same, so nothing is dropped from here.
		l.withdraw()
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, name := range c.created {
			delete(l.byName, name)
		}
	}
	return err
}

// creating calls fn under a claim, unless that is needless. Other clients see
// all that fn creates, or none of it.
func (l *Link) creating(ctx context.Context, m wire.Claim, fn func(create func(param.Record) (*parameter, error)) error) error {
	if err := l.claiming.take(ctx); err != nil {
		return err
	}
	defer l.claiming.give()
	ticket, err := l.claim(ctx, m)
	if ticket == 0 {
		return err
	}
	c, made := &claim{ticket: ticket}, []*parameter(nil)
	err = fn(func(r param.Record) (*parameter, error) {
		if l.known(r.Name) != nil {
			return nil, fmt.Errorf("%w: it exists already", param.ErrConflict)
		}
		c.created = append(c.created, r.Name)
		p, err := l.askAbout(ctx, wire.OpCreate, wire.Create{Ticket: ticket, Record: r})
		made = append(made, p)
		return p, err
	})
	switch {
	case err != nil:
		if l.discard(ticket, c.created); l.init == nil {
			l.withdraw()
		}
	case l.init != nil:
		l.init.created = append(l.init.created, c.created...)
	default:
		err = l.publish(ctx, c, false)
	}
	for i := 0; err == nil && i < len(made); i++ {
		l.remember(made[i])
	}
	return err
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
		err := l.creating(ctx, wire.Claim{Name: spec.Name}, func(create func(param.Record) (*parameter, error)) error {
			p, err := create(param.Record{Spec: spec})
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

// Restore implements link.Link.
func (l *Link) Restore(ctx context.Context, fill func(open func(param.Record) (checkpoint.Sink, error)) error) error {
	return l.creating(ctx, wire.Claim{}, func(create func(param.Record) (*parameter, error)) error {
		return fill(func(r param.Record) (checkpoint.Sink, error) {
			p, err := create(r)
			if err != nil {
				return nil, err
			}
			return func(b *param.Block) error { return p.transfer(ctx, wire.Write, b) }, nil
		})
	})
}
