// Package exchange wraps a link so that a worker takes several steps on its own
// between exchanges with the store. It decides what is sent and when; the link
// that it wraps decides how that joins other workers' pushes.
package exchange

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
)

// Options say when a worker exchanges, and what.
type Options struct {
	Every   int  // steps of a parameter between its exchanges; 0 for no limit
	Average bool // tensors send their change instead of their gradients

	Lanes   step.Lanes // the worker's own
	Workers int
	InStep  bool // the store joins each worker's n-th push to the others' n-th
	Threads int
}

// Accrues reports whether a parameter takes local steps. Pushes that are not
// gradients go through at once.
func Accrues(spec *param.Spec) bool { return spec.Optimizer.Rule.Learns() && !spec.Type.IsInteger() }

// A Link is a link with local steps.
type Link struct {
	link.Link
	options Options
	copies  *store.Store
	left    atomic.Bool

	mu     sync.Mutex
	params map[string]*parameter // those that accrue; nil once closed
}

// Wrap returns a link that takes over the given one.
func Wrap(inner link.Link, o Options) *Link {
	return &Link{Link: inner, options: o, copies: store.New(store.Options{Threads: o.Threads}), params: map[string]*parameter{}}
}

// Declare implements link.Link.
func (l *Link) Declare(ctx context.Context, spec param.Spec, values []byte) (link.Param, error) {
	inner, err := l.Link.Declare(ctx, spec, values)
	if err != nil {
		return nil, err
	}
	return l.wrap(ctx, inner)
}

// Find implements link.Link.
func (l *Link) Find(ctx context.Context, name string) (link.Param, error) {
	inner, err := l.Link.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return l.wrap(ctx, inner)
}

func (l *Link) wrap(ctx context.Context, inner link.Param) (link.Param, error) {
	r := inner.Record()
	if !Accrues(&r.Spec) {
		return inner, nil
	}
	l.mu.Lock()
	known := l.params[r.Name]
	l.mu.Unlock()
	if known != nil && known.Param == inner {
		return known, nil
	}
	p, err := newParameter(inner, &l.options, l.copies)
	if err != nil {
		return nil, err
	}
	_, err = visit(ctx, []*parameter{p}, (*parameter).refresh)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.params == nil {
		err = param.ErrClosed
	}
	if known = l.params[r.Name]; err == nil && known != nil && known.Param != inner {
		known.free() // a rollback has removed it, and its name is now another's
		known = nil
	}
	if err != nil || known != nil {
		p.free()
	}
	if err != nil {
		return nil, err
	} else if known != nil {
		return known, nil
	}
	l.params[r.Name] = p
	return p, nil
}

// Exchange sends what has accrued, and gives the copies the store's values. It
// returns how long that waited for other workers.
//
// A worker that is in step with others pushes even to parameters that have
// nothing accrued. Otherwise the others' pushes would wait, and then be joined
// to this worker's next.
func (l *Link) Exchange(ctx context.Context) (time.Duration, error) {
	return visit(ctx, l.all(), func(p *parameter, ctx context.Context, done link.Done) {
		if p.steps > 0 || l.options.InStep && !l.left.Load() {
			p.send(ctx, nil, done)
		} else {
			p.refresh(ctx, done)
		}
	})
}

// SendRemainder is Exchange for a worker that is about to leave, and so need
// not keep in step: it passes over the parameters that have nothing accrued.
func (l *Link) SendRemainder(ctx context.Context) (time.Duration, error) {
	return visit(ctx, l.all(), func(p *parameter, ctx context.Context, done link.Done) {
		if p.steps > 0 {
			p.send(ctx, nil, done)
		} else {
			done.Finish(nil, 0)
		}
	})
}

// Leave implements link.Link. After a wait, the copies have what the other
// workers did last.
func (l *Link) Leave(ctx context.Context, wait bool) error {
	if err := l.Link.Leave(ctx, wait); err != nil {
		return err
	}
	if l.left.Store(true); !wait {
		return nil
	}
	_, err := l.Exchange(ctx)
	return err
}

// Forget drops all that has accrued, after a rollback. Each copy starts again from
// the store's values at its next use. The caller has no call in progress.
func (l *Link) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left.Store(false)
	for _, p := range l.params {
		p.forget(l.copies)
	}
}

// Close implements link.Link. Whatever has accrued is lost.
func (l *Link) Close() error {
	err := l.Link.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.params {
		p.free()
	}
	l.params = nil
	return err
}

// all returns the parameters in name order, which is the same for every worker.
func (l *Link) all() (params []*parameter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.params)) {
		params = append(params, l.params[name])
	}
	return params
}

// visit starts a call on each parameter while it is idle, and then waits for
// them all. It returns the longest wait for other workers, and the first error.
func visit(ctx context.Context, params []*parameter, start func(*parameter, context.Context, link.Done)) (waited time.Duration, err error) {
	results := make([]result, len(params))
	for i, p := range params {
		results[i] = newResult()
		if err := p.lockIdle(ctx); err != nil {
			results[i].Finish(err, 0)
			continue
		}
		start(p, ctx, results[i])
		p.mu.Unlock()
	}
	for i, p := range params {
		o := <-results[i]
		if waited = max(waited, o.waited); o.err != nil {
			err = cmp.Or(err, fmt.Errorf("parameter %q: %w", p.Record().Name, o.err))
		}
	}
	return waited, err
}

// A result is a link.Done that can be waited for.
type result chan outcome

type outcome struct {
	err    error
	waited time.Duration
}

func newResult() result { return make(result, 1) }

func (r result) Finish(err error, waited time.Duration) { r <- outcome{err, waited} }
