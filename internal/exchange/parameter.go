package exchange

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
)

// A parameter counts a worker's steps, and keeps its calls in order while an
// exchange is under way.
type parameter struct {
	link.Param
	options *Options
	form    *grad.Form
	tensor  *tensor // nil for a table
	accrual accrual
	stale   atomic.Bool // the copy has yet to get the store's values

	// Whoever holds mu while the parameter is idle owns the accrual and the
	// fields below busy. It may hand them to a call of the wrapped link.
	mu sync.Mutex
	// busy, unless nil, is closed once that call is over, and the pulls behind it.
	busy chan struct{}

	steps  int        // since the last exchange
	weight float64    // of those steps, in all
	rate   param.Rate // of the latest step
	load   grad.Load
	tree   grad.Tree
}

// An accrual is what a worker's steps have left for the next exchange.
type accrual interface {
	// take adds a step, or refuses it and changes nothing.
	take(t *grad.Tree, rate param.Rate) error
	// sum returns the gradients of the steps, in the accrual's own memory.
	sum() (ids []uint64, values []byte, counts []float32)
	reset()
}

func newParameter(inner link.Param, o *Options, copies *store.Store) (p *parameter, err error) {
	r := inner.Record()
	p = &parameter{Param: inner, options: o, form: grad.FormOf(&r.Spec)}
	if r.Kind == param.Table {
		p.accrual = &table{form: p.form, dim: r.Dim(), threads: o.Threads, index: map[uint64]int{}}
		return p, nil
	}
	p.tensor, err = newTensor(r, copies, o.Average)
	p.accrual = p.tensor
	return p, err
}

func (p *parameter) free() {
	if p.tensor != nil {
		p.tensor.stored.Free()
	}
}

func (p *parameter) forget(copies *store.Store) {
	_ = p.lockIdle(context.Background()) // which does not end
	defer p.mu.Unlock()
	p.accrual.reset()
	if p.steps, p.weight = 0, 0; p.tensor != nil {
		p.tensor.renew(p.Record(), copies)
		p.stale.Store(true)
	}
}

func (p *parameter) freshen(ctx context.Context) (err error) {
	if p.stale.Load() {
		_, err = visit(ctx, []*parameter{p}, func(p *parameter, ctx context.Context, done link.Done) {
			if p.stale.Load() {
				p.refresh(ctx, done)
			} else {
				done.Finish(nil, 0)
			}
		})
	}
	return err
}

func (p *parameter) idle() bool {
	select {
	case <-p.busy:
		p.busy = nil
	default:
	}
	return p.busy == nil
}

// lockIdle locks mu at a time when the parameter is idle, unless it fails.
func (p *parameter) lockIdle(ctx context.Context) error {
	for ctx.Err() == nil {
		p.mu.Lock()
		if p.idle() {
			return nil
		}
		busy := p.busy
		p.mu.Unlock()
		select {
		case <-busy:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// await keeps the parameter busy until a call has its result and settle has run.
func (p *parameter) await(r result, done link.Done, settle func(error) error) {
	busy := make(chan struct{})
	p.busy = busy
	wait := func() {
		o := <-r
		err := settle(o.err)
		close(busy)
		done.Finish(err, o.waited)
	}
	if len(r) > 0 {
		wait()
	} else {
		go wait()
	}
}

// Pull implements link.Param. A tensor is read from its copy.
func (p *parameter) Pull(ctx context.Context, pull link.Pull, done link.Done) {
	if p.tensor == nil {
		p.Param.Pull(ctx, pull, done)
		return
	}
	if err := p.freshen(ctx); err != nil {
		done.Finish(err, 0)
		return
	}
	p.mu.Lock()
	if p.idle() {
		p.mu.Unlock()
		done.Finish(p.tensor.part.Pull(pull.Dst, nil, false), 0)
		return
	}
	before, after := p.busy, make(chan struct{})
	p.busy = after
	p.mu.Unlock()
	go func(dst []byte) {
		defer close(after)
		select {
		case <-before:
			done.Finish(p.tensor.part.Pull(dst, nil, false), 0)
		case <-ctx.Done():
			done.Finish(ctx.Err(), 0)
			<-before
		}
	}(pull.Dst)
}

// Push implements link.Param. It waits for an exchange that is under way, which
// bounds what a worker can have in hand.
func (p *parameter) Push(ctx context.Context, push link.Push, done link.Done) {
	err := p.freshen(ctx)
	if err == nil {
		err = p.lockIdle(ctx)
	}
	if err != nil {
		done.Finish(link.Refusal{Cause: err}, 0)
		return
	}
	defer p.mu.Unlock()
	if push.Mode == param.Set {
		p.set(ctx, push, done)
		return
	}
	if err := p.accrual.take(push.Tree, push.Rate); err != nil {
		done.Finish(link.Refusal{Cause: err}, 0)
		return
	}
	p.steps, p.weight, p.rate = p.steps+1, p.weight+float64(push.Tree.Weight), push.Rate
	switch {
	case p.steps == p.options.Every:
		p.send(ctx, push.Dst, done)
	case push.Dst != nil:
		done.Finish(p.tensor.part.Pull(push.Dst, nil, false), 0)
	default:
		done.Finish(nil, 0)
	}
}

// set forgets the gradients that have accrued. It keeps the count of steps, so
// that the worker stays in step with the others.
func (p *parameter) set(ctx context.Context, push link.Push, done link.Done) {
	r, values := newResult(), grad.Last(push.Tree)
	p.Param.Push(ctx, push, r)
	p.await(r, done, func(err error) error {
		if err != nil {
			return err
		}
		p.tensor.reset()
		return p.tensor.adopt(values)
	})
}

// refresh gives the copy of a tensor that has nothing accrued the store's values.
func (p *parameter) refresh(ctx context.Context, done link.Done) {
	if p.tensor == nil {
		done.Finish(nil, 0)
		return
	}
	r := newResult()
	p.Param.Pull(ctx, link.Pull{Dst: p.tensor.buffer}, r)
	p.await(r, done, func(err error) error { return p.settle(err, nil) })
}

// send starts an exchange. dst, unless nil, gets a tensor's values after it.
func (p *parameter) send(ctx context.Context, dst []byte, done link.Done) {
	r := newResult()
	if push, err := p.outgoing(); err != nil {
		p.Refuse(err)
		r.Finish(err, 0)
	} else {
		p.Param.Push(ctx, push, r)
	}
	p.await(r, done, func(err error) error {
		if err != nil {
			err = fmt.Errorf("exchange after %d steps: %w", p.steps, err)
		}
		return p.settle(err, dst)
	})
}

// outgoing returns the push that stands for the steps since the last exchange.
func (p *parameter) outgoing() (push link.Push, err error) {
	o, weight := p.options, float32(p.weight/float64(max(1, p.steps)))
	push = link.Push{Tree: &p.tree, Rate: p.rate}
	if p.tensor != nil {
		push.Dst = p.tensor.buffer
	}
	if p.tensor != nil && o.Average {
		if weight == 0 && p.steps > 0 && p.Record().Reduce == param.Sum {
			weight = 1 // the program has had no reason to give weights
		}
		// Workers in step get the weighted mean of their changes. Any other
		// moves the values by its share of such a mean.
		factor := weight
		if !o.InStep {
			factor, weight = 1, float32(o.Workers)
		}
		push.Mode, push.Rate = param.Move, param.Rate{}
		if err = p.tensor.change(factor); err == nil {
			err = p.load.Fill(p.form, nil, p.tensor.buffer, nil, true, false, o.Threads)
		}
	} else {
		ids, values, counts := p.accrual.sum()
		err = p.load.Fill(p.form, ids, values, counts, false, false, o.Threads)
	}
	at := step.Partial{FirstLane: o.Lanes.First, Lanes: o.Lanes.Len(), Weight: weight, Rate: push.Rate}
	p.tree.Leaves = append(p.tree.Leaves[:0], step.Leaf[*grad.Load]{Partial: at, Load: &p.load})
	p.tree.Join()
	return push, err
}

// settle ends an exchange. One that has failed may have reached the store even
// so, so its steps are not sent again, and the copy forgets them too.
func (p *parameter) settle(err error, dst []byte) error {
	defer p.accrual.reset()
	p.steps, p.weight = 0, 0
	if p.tensor == nil {
		return err
	}
	if err == nil {
		err = p.tensor.adopt(p.tensor.buffer)
	}
	if err != nil {
		_ = p.tensor.adopt(p.tensor.base) // it took these before, so only Close can stop it
		return err
	}
	p.stale.Store(false)
	copy(dst, p.tensor.base)
	return nil
}
