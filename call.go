package gradmesh

import (
	"context"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh/internal/link"
)

// A Call is a pull or a push that has been started. The slices that it was given
// are lent to it until it is done. Cancelling its context ends it early. A push
// that has advanced its parameter's Step still goes ahead, from a copy.
type Call struct {
	calls    *calls
	op, name string
	activity activity
	// A blocking call is not seen by the program, and is used again. Its done
	// gets one value instead of being closed.
	blocking bool
	done     chan struct{}

	errand  link.Errand   // to run before waiting
	since   time.Duration // when its caller became blocked
	step    uint64
	inStep  bool // step is set
	refused bool // see link.Refusal
	err     error
	waited  time.Duration

	// Guarded by calls.mu.
	number     uint64
	prev, next *Call // among the calls in progress
	collected  bool
	charged    time.Duration // to its activity, by WaitFor
}

// Wait returns the call's error, once it is done.
func (c *Call) Wait() error {
	select {
	case <-c.done:
	default:
		start := c.calls.block()
		<-c.done
		c.calls.unblock(start, c.activity, c.waited)
	}
	if c.err != nil {
		c.calls.collect(c)
	}
	return c.calls.handed(c.err)
}

// WaitFor waits for at most d, and reports whether the call is done. Unlike a
// wait on Done, it counts in Stats. The error is left for Wait.
func (c *Call) WaitFor(d time.Duration) (done bool) {
	start := c.calls.block()
	defer func() { c.calls.unblockPart(start, c, done) }()
	select {
	case <-c.done:
		return true
	default:
	}
	select {
	case <-c.done:
		return true
	case <-time.After(d):
		return false
	}
}

// Done returns a channel that is closed when the call is done.
func (c *Call) Done() <-chan struct{} { return c.done }

// Then calls fn with the call's error once it is done, on a goroutine of its
// own. Flush and Close do not wait for fn.
func (c *Call) Then(fn func(error)) {
	c.calls.collect(c)
	go func() {
		<-c.done
		fn(c.calls.handed(c.err))
	}()
}

// blocking returns a call to begin and then end.
func (cs *calls) blocking(op, name string, a activity) *Call {
	c := cs.spare.Get().(*Call)
	c.calls, c.op, c.name, c.activity, c.blocking = cs, op, name, a, true
	return c
}

// started returns a call to begin and then release.
func (cs *calls) started(op, name string, a activity) *Call {
	return &Call{calls: cs, op: op, name: name, activity: a, done: make(chan struct{})}
}

// begin reports whether the call may go ahead. If so, it has yet to be finished.
func (c *Call) begin(ctx context.Context) bool {
	err := c.calls.enter(ctx, c)
	if err != nil {
		c.finish(0, err)
	}
	return err == nil
}

func (c *Call) finish(waited time.Duration, err error) {
	if r, ok := err.(link.Refusal); ok { //nolint:errorlint // a link that passes one on has changed something itself
		c.refused, err = true, r.Cause
	}
	if err != nil && c.inStep {
		err = fmt.Errorf("step %d: %w", c.step, err)
	}
	c.err, c.waited = failed(c.op, c.name, err), waited
	if c.blocking {
		c.done <- struct{}{}
	} else {
		c.calls.retire(c)
	}
}

// end waits for a blocking call, which must not be used afterwards.
func (c *Call) end() error {
	if c.errand != nil {
		c.errand.Run()
	}
	<-c.done
	c.calls.retire(c)
	cs, err := c.calls, c.err
	*c = Call{done: c.done}
	cs.spare.Put(c)
	return cs.handed(err)
}

// release lets the caller of a started call go on.
func (c *Call) release() *Call {
	c.calls.unblock(c.since, c.activity, 0)
	return c
}

// ending is a Call as a link sees it.
type ending Call

// Offer implements link.Blocker.
func (e *ending) Offer(errand link.Errand) bool {
	if e.blocking {
		e.errand = errand
	}
	return e.blocking
}

// Finish implements link.Done.
func (e *ending) Finish(err error, waited time.Duration) { (*Call)(e).finish(waited, err) }
