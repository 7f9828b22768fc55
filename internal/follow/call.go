package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/remote"
	"github.com/gradmesh/gradmesh/internal/step"
)

type kind int

const (
	pulling kind = iota
	pushing
	refusing
)

// An order is what a call is to do.
type order struct {
	ctx     context.Context
	kind    kind
	pull    link.Pull
	push    link.Push
	refusal error
	done    link.Done // nil if nobody waits
}

// A call is a pull or a push, in as many generations as it takes. It implements
// remote.Heir. Its parameter's mu guards it.
type call struct {
	order
	parameter  *parameter
	prev, next *call
	program    link.Blocker // while the call that made it has not returned

	orphan    bool // a push that goes on though it was cancelled
	fate      remote.Fate
	cause     error         // that cut it short
	waited    time.Duration // for other workers, in earlier generations
	parked    chan struct{} // nil unless it waits for a generation; closed then
	resumedOn link.Param
	wasParked bool // then it is not used again, as its goroutine may still look at it
}

// mostSpare is how many calls a parameter keeps for use again.
const mostSpare = 8

func isNotFound(err error) bool { return errors.Is(err, param.ErrNotFound) }

func (p *parameter) newCall(o order) (c *call) {
	if n := len(p.spare); n > 0 {
		c, p.spare = p.spare[n-1], p.spare[:n-1]
	} else {
		c = new(call)
	}
	c.order, c.parameter, c.prev, c.next = o, p, p.ring.prev, &p.ring
	c.prev.next, c.next.prev = c, c
	c.program, _ = o.done.(link.Blocker)
	return c
}

// send is called without the lock, and so with a copy of the order.
func (c *call) send(inner remote.RefusingParam, o order) {
	switch o.kind {
	case pulling:
		inner.Pull(o.ctx, o.pull, c)
	case pushing:
		inner.Push(o.ctx, o.push, c)
	case refusing:
		inner.StartRefusal(o.refusal, c)
	}
}

// Offer implements link.Blocker. It comes from within send, before anything else can happen to the call.
func (c *call) Offer(e link.Errand) bool {
	return c.program != nil && c.program.Offer(e)
}

// Finish implements link.Done.
func (c *call) Finish(err error, waited time.Duration) {
	p := c.parameter
	p.mu.Lock()
	c.comeBack(waited)
	done, waited := c.done, c.waited
	c.end(nil)
	p.mu.Unlock()
	if done != nil {
		done.Finish(err, waited)
	}
}

// Cancel implements remote.Heir.
func (c *call) Cancel(cause error, waited time.Duration) {
	c.parameter.mu.Lock()
	defer c.parameter.mu.Unlock()
	c.cancel(cause, c.waited+waited)
}

// Inherit implements remote.Heir.
func (c *call) Inherit(cause error, fate remote.Fate, tree *grad.Tree, waited time.Duration) {
	c.parameter.mu.Lock()
	defer c.parameter.mu.Unlock()
	c.comeBack(waited)
	c.cause, c.fate, c.push.Tree = cause, fate, tree
	c.park(c.parameter.link.waitingSince(cause))
}

func (c *call) comeBack(waited time.Duration) {
	p := c.parameter
	c.waited += waited
	if p.out--; p.out == 0 && p.inner == nil {
		p.returned.Broadcast()
	}
}

// hold parks a call that has just been made. A push's tree does not last, so it is copied.
func (c *call) hold() {
	if c.kind == pushing {
		form, own := grad.FormOf(&c.parameter.Record().Spec), new(grad.Tree)
		for _, leaf := range c.push.Tree.Leaves {
			load, from := new(grad.Load), leaf.Load
			if err := load.Fill(form, from.IDs, from.Values, from.Counts, false, true, 1); err != nil {
				c.fail(err)
				return
			}
			own.Leaves = append(own.Leaves, step.Leaf[*grad.Load]{Partial: leaf.Partial, Load: load})
		}
		own.Join()
		c.push.Tree = own
	}
	c.park(time.Now())
}

// park makes a call wait for a generation, for as long as its context and the time-out allow.
func (c *call) park(since time.Time) {
	p, ctx, parked := c.parameter, c.ctx, make(chan struct{})
	c.parked, c.wasParked = parked, true
	go func() {
		for again := true; again; ctx = context.Background() {
			err := p.link.wait(ctx, since, parked)
			p.mu.Lock()
			if again = c.parked == parked && c.kind == pushing && ctx.Err() != nil; again {
				c.cancel(ctx.Err(), c.waited)
			} else if c.parked == parked {
				c.fail(err)
			}
			p.mu.Unlock()
		}
	}()
}

// cancel lets the program go. A push goes on without it.
func (c *call) cancel(cause error, waited time.Duration) {
	if c.orphan = c.kind == pushing; c.orphan {
		c.parameter.link.orphans.add()
	}
	done := c.done
	c.ctx, c.done, c.push.Dst = context.Background(), nil, nil
	done.Finish(cause, waited)
}

// resume takes a parked call into a new generation, or ends it. It lets go of the lock meanwhile.
func (c *call) resume(inner link.Param, failure error) {
	switch {
	case c.parked == nil: // it has given up
		return
	case failure != nil:
		c.fail(failure)
		return
	case c.kind == pushing && c.fate == remote.Unknown:
		c.fail(fmt.Errorf("%w: the servers changed while the push was under way, and it may have taken effect on some or all of them (%s)",
			param.ErrUnavailable, c.cause.Error()))
		return
	case c.kind == pushing && c.fate == remote.Taken && c.push.Dst != nil:
		// Some of its values may have been written over its gradient, which is no longer needed.
		c.kind, c.pull, c.fate = pulling, link.Pull{Dst: c.push.Dst}, remote.NotTaken
	case c.fate != remote.NotTaken, c.kind == pulling && c.done == nil:
		c.fail(nil)
		return
	}
	p, o := c.parameter, c.order
	close(c.parked)
	c.parked, c.resumedOn, c.program = nil, inner, nil
	p.out++
	p.mu.Unlock()
	defer p.mu.Lock()
	c.send(inner.(remote.RefusingParam), o)
}

// fail ends a call that no remote link has, with an error or nil.
func (c *call) fail(err error) {
	done, waited := c.done, c.waited
	if c.end(err); done != nil {
		done.Finish(err, waited)
	}
}

// end takes a call out of the order. mishap is what an orphan's program has yet to hear.
func (c *call) end(mishap error) {
	p := c.parameter
	c.prev.next, c.next.prev = c.next, c.prev
	if c.orphan {
		p.link.orphans.remove(p.Record().Name, mishap)
	}
	if c.parked != nil {
		close(c.parked)
		c.parked = nil
	}
	if !c.wasParked && len(p.spare) < mostSpare {
		*c = call{}
		p.spare = append(p.spare, c)
	}
}
