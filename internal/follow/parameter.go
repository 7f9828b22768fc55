package follow

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/remote"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A parameter implements link.Param, with each generation's in turn.
type parameter struct {
	link   *Link
	record atomic.Pointer[param.Record]

	mu       sync.Mutex
	inner    remote.RefusingParam // nil while calls have to wait
	missing  bool                 // the servers do not have it
	declared bool                 // by this client
	priority int
	ring     call // heads the calls in progress, oldest first
	out      int  // those of them that a remote link has
	returned sync.Cond
	spare    []*call
}

var errMissing = fmt.Errorf("%w: the servers have gone back to a checkpoint that lacks it; declare it again", param.ErrNotFound)

func newParameter(l *Link, r *param.Record) *parameter {
	p := &parameter{link: l}
	p.record.Store(r)
	p.ring.prev, p.ring.next, p.returned.L = &p.ring, &p.ring, &p.mu
	return p
}

// Record implements link.Param. A rollback changes its version.
func (p *parameter) Record() *param.Record { return p.record.Load() }

// SetPriority implements link.Param.
func (p *parameter) SetPriority(priority int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.priority = priority; p.inner != nil {
		p.inner.SetPriority(priority)
	}
}

// Pull implements link.Param.
func (p *parameter) Pull(ctx context.Context, pull link.Pull, done link.Done) {
	p.start(order{ctx: ctx, kind: pulling, pull: pull, done: done})
}

// Push implements link.Param.
func (p *parameter) Push(ctx context.Context, push link.Push, done link.Done) {
	if l := p.link; !l.wrote.Load() || l.behind.Load() && l.undone.Load() == nil {
		l.wrote.Store(true)
		l.behind.Store(false)
	}
	p.start(order{ctx: ctx, kind: pushing, push: push, done: done})
}

// Refuse implements link.Param.
func (p *parameter) Refuse(cause error) {
	p.start(order{ctx: context.Background(), kind: refusing, refusal: cause})
}

// start gives a call its place in the order.
func (p *parameter) start(o order) {
	var err error
	if p.mu.Lock(); p.missing && o.done != nil {
		// Another client may have declared it since.
		p.mu.Unlock()
		_, err = p.link.Find(o.ctx, p.Record().Name)
		p.mu.Lock()
	}
	if undone := p.link.undone.Load(); undone != nil {
		err = undone
	} else if p.missing && (err == nil || isNotFound(err)) {
		err = errMissing
	}
	if err != nil {
		if p.mu.Unlock(); o.kind == pushing {
			err = link.Refusal{Cause: err}
		}
		if o.done != nil {
			o.done.Finish(err, 0)
		}
		return
	}
	c, inner := p.newCall(o), p.inner
	if inner == nil {
		c.hold()
		p.mu.Unlock()
		return
	}
	p.out++
	p.mu.Unlock()
	c.send(inner, o)
}

func (p *parameter) fits(inner link.Param) bool {
	return bytes.Equal(wire.Marshal(p.Record().Spec), wire.Marshal(inner.Record().Spec))
}

func (p *parameter) isMissing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.missing
}

// isOwed reports whether the client has declared the parameter, and takes it to exist.
func (p *parameter) isOwed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.declared && !p.missing
}

// found takes note that the program has declared or found the parameter.
func (p *parameter) found(inner link.Param, isCurrent, declared bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.missing {
		p.record.Store(inner.Record())
	}
	if p.missing, p.declared = false, p.declared || declared; isCurrent {
		p.use(inner)
	}
}

func (p *parameter) use(inner link.Param) {
	p.inner = inner.(remote.RefusingParam)
	p.inner.SetPriority(p.priority)
}

func (p *parameter) suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inner = nil
}

func (p *parameter) awaitReturns() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.out > 0 {
		p.returned.Wait()
	}
}

// attach takes the waiting calls into a new generation, in their order. inner is
// nil if that lacks the parameter.
func (p *parameter) attach(inner link.Param, undone bool) {
	var failure error
	if undone {
		failure = p.link.undone.Load()
	} else if inner == nil {
		failure = errMissing
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if inner != nil {
		inner.SetPriority(p.priority)
	}
	if inner == nil {
		lacking := *p.Record()
		lacking.Version = 0
		p.record.Store(&lacking)
	} else if undone || p.missing {
		p.record.Store(inner.Record())
	}
	// Calls that are made meanwhile line up behind these. One that comes back waits for the next generation.
	for due := p.waitingFor(inner); len(due) > 0; due = p.waitingFor(inner) {
		for _, c := range due {
			c.resume(inner, failure)
		}
	}
	if p.missing = inner == nil; inner != nil {
		p.use(inner)
	}
}

// waitingFor returns the calls that have yet to be given to a generation's parameter.
func (p *parameter) waitingFor(inner link.Param) (due []*call) {
	for c := p.ring.next; c != &p.ring; c = c.next {
		if c.parked != nil && (inner == nil || c.resumedOn != inner) {
			due = append(due, c)
		}
	}
	return due
}
