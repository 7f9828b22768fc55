package remote

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// claims is a client's side of the first server's election.
type claims struct {
	loaded sync.Map // has the contents of each model for which Load has succeeded

	claiming turn   // held while a claim is made and used; it guards the rest
	init     *claim // from BeginInit to FinishInit
	saved    visit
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

// A claim is the right to create, save or load parameters, which the first
// server gives to one client at a time.
type claim struct {
	wire.Grant
	created []string // or tried to
	made    []*parameter
	notes   map[string]wire.Note
}

var errSuperseded = fmt.Errorf("%w: this client was out of touch, and has lost its turn to create the parameters", param.ErrConflict)

// claim returns nil if the claim fails or is needless.
func (l *Link) claim(ctx context.Context, m wire.Claim) (*claim, error) {
	grants, err := askEach[wire.Grant](ctx, l.servers[:1], wire.OpClaim, m)
	if err == nil {
		switch g := grants[0]; {
		case g.Ticket == 0:
			return nil, nil
		case l.init != nil && g.Ticket != l.init.Ticket:
			l.withdraw()
			return nil, errSuperseded
		case g.Abandoned != 0:
			err = tellEach(ctx, l.servers, wire.OpDrop, wire.Drop{Ticket: g.Abandoned})
		}
	}
	if err == nil {
		return &claim{Grant: grants[0], notes: map[string]wire.Note{}}, nil
	} else if l.init == nil {
		l.withdraw()
	}
	return nil, err
}

// withdraw gives up whatever has been claimed.
func (l *Link) withdraw() { broadcast(l.servers[:1], wire.OpRelease, wire.Release{}).post() }

// discard takes back parameters that have not been published.
func (l *Link) discard(c *claim) {
	for _, name := range c.created {
		broadcast(l.servers, wire.OpDrop, wire.Drop{Ticket: c.Ticket, Name: name}).post()
	}
}

// BeginInit implements link.Link.
func (l *Link) BeginInit(ctx context.Context) (chosen bool, err error) {
	if err := l.claiming.take(ctx); err != nil {
		return false, err
	}
	defer l.claiming.give()
	c, err := l.claim(ctx, wire.Claim{Init: true})
	if l.init == nil {
		l.init = c
	}
	return c != nil, err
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
	err := tellEach(ctx, l.servers[:1], wire.OpRelease, wire.Release{Ticket: c.Ticket, Init: init, Notes: c.notes})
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

// claimed calls fn under a claim, unless that is needless. Other clients see
// all that fn creates and notes, or none of it.
func (l *Link) claimed(ctx context.Context, m wire.Claim, fn func(*claim) error) error {
	if err := l.claiming.take(ctx); err != nil {
		return err
	}
	defer l.claiming.give()
	c, err := l.claim(ctx, m)
	if c == nil {
		return err
	}
	switch err = fn(c); {
	case err != nil:
		if l.discard(c); l.init == nil {
			l.withdraw()
		}
	case l.init != nil:
		l.init.created = append(l.init.created, c.created...)
		maps.Copy(l.init.notes, c.notes)
	default:
		err = l.publish(ctx, c, false)
	}
	for i := 0; err == nil && i < len(c.made); i++ {
		l.remember(c.made[i])
	}
	return err
}

// create makes a parameter under a claim.
func (l *Link) create(ctx context.Context, c *claim, r param.Record) (*parameter, error) {
	if l.known(r.Name) != nil {
		return nil, fmt.Errorf("%w: it exists already", param.ErrConflict)
	}
	c.created = append(c.created, r.Name)
	p, err := l.askAbout(ctx, wire.OpCreate, wire.Create{Ticket: c.Ticket, Record: r})
	c.made = append(c.made, p)
	return p, err
}
