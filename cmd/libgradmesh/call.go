package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gradmesh/gradmesh"
)

// A call is work that has been started, until its handle is spent.
type call struct {
	owner  *life
	ctx    context.Context
	cancel context.CancelFunc
	parts  []part
}

func (*call) noun() string { return "call" }

// A part is a *gradmesh.Call or a *task.
type part interface {
	WaitFor(time.Duration) (done bool)
	Wait() error
}

// A task is a function that blocks, on a goroutine of its own.
type task struct {
	done chan struct{}
	err  error
}

func (t *task) WaitFor(d time.Duration) bool {
	select {
	case <-t.done:
		return true
	default:
	}
	select {
	case <-t.done:
		return true
	case <-time.After(d):
		return false
	}
}

func (t *task) Wait() error {
	<-t.done
	return t.err
}

func newCall(l *life) *call {
	c := &call{owner: l}
	c.ctx, c.cancel = context.WithCancel(l.ctx)
	return c
}

// work is what is left of a function once it has read its arguments.
type work func(context.Context) error

// perform is an exported function that blocks if started is nil, and otherwise
// stores a call's handle there. prepare runs at once, on the caller's thread.
func perform(op string, started *handle, prepare func() (*life, work, error)) status {
	return guarded(func() error {
		if started != nil {
			*started = 0
		}
		l, w, err := prepare()
		if err == nil {
			err = l.enter()
		}
		if err != nil {
			return during(op, err)
		}
		if started == nil {
			defer l.leave()
			return l.tell(explain(l.ctx, w(l.ctx)))
		}
		c, t := newCall(l), &task{done: make(chan struct{})}
		c.parts = []part{t}
		go func() {
			defer l.leave()
			defer close(t.done)
			t.err = l.hold(recovering(func() error { return w(c.ctx) }))
		}()
		*started = register(c)
		return nil
	})
}

// performOn is perform for a function whose first argument is an owner.
func performOn[T owner](op string, h handle, started *handle, prepare func(T) (work, error)) status {
	return perform(op, started, func() (*life, work, error) {
		o, err := get[T](h)
		if err != nil {
			return nil, nil, err
		}
		w, err := prepare(o)
		return o.lifetime(), w, err
	})
}

// explain tells a call that a release has ended from one that was cancelled.
func explain(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errReleased) {
		return fmt.Errorf("%w: %w", err, errReleased)
	}
	return err
}

// wait waits for all the parts, and returns the first of their errors; but a rollback before any other.
func (c *call) wait() (err error) {
	for _, p := range c.parts {
		if failure := p.Wait(); err == nil || errors.Is(failure, gradmesh.ErrRolledBack) {
			err = failure
		}
	}
	return c.owner.tell(explain(c.ctx, err))
}

// handOver stores a call's handle, or waits for it if there is nowhere to.
func (c *call) handOver(started *handle) error {
	if started == nil {
		defer c.cancel()
		return c.wait()
	}
	*started = register(c)
	return nil
}

func (c *call) doneWithin(d time.Duration) bool {
	start := time.Now()
	for _, p := range c.parts {
		if !p.WaitFor(d - time.Since(start)) {
			return false
		}
	}
	return true
}

// end waits for a call, and spends its handle. Threads that wait side by side all get its error.
func (c *call) end(h handle) error {
	err := c.wait()
	forget(h)
	c.cancel()
	return err
}

//export goWait
func goWait(h handle, timeoutMS C.int64_t) status {
	return guarded(func() error {
		c, err := get[*call](h)
		if err != nil {
			return during("wait", err)
		}
		const most = math.MaxInt64 / time.Millisecond
		if ms := time.Duration(timeoutMS); ms >= 0 && !c.doneWithin(min(ms, most)*time.Millisecond) {
			return errPending
		}
		return c.end(h)
	})
}

//export goCancel
func goCancel(h handle) status {
	return guarded(func() error {
		c, err := get[*call](h)
		if err != nil {
			return during("cancel", err)
		}
		c.cancel()
		return c.end(h)
	})
}
