package exchange

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/gradmesh/gradmesh/internal/embedded"
	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/optim"
)

// Package gradmesh tests what programs see of exchanges. These tests are about
// what they cannot arrange or observe.

// A heldLink lets a push through for each nil that it is sent, and fails one
// for each error.
type heldLink struct {
	link.Link
	verdicts chan error
}

type heldParam struct {
	link.Param
	verdicts chan error
}

func (l heldLink) Declare(ctx context.Context, spec param.Spec, values []byte) (link.Param, error) {
	p, err := l.Link.Declare(ctx, spec, values)
	return heldParam{p, l.verdicts}, err
}

func (p heldParam) Push(ctx context.Context, push link.Push, done link.Done) {
	go func() { // a parameter's tree outlasts Push, though another's need not
		if err := <-p.verdicts; err != nil {
			done.Finish(err, 0)
		} else {
			p.Param.Push(ctx, push, done)
		}
	}()
}

// A scene has one parameter, whose steps subtract the gradient.
type scene struct {
	*testing.T
	*parameter
	verdicts chan error
}

func newScene(t *testing.T, o Options, kind param.Kind, shape ...int) scene {
	s := scene{T: t, verdicts: make(chan error)}
	o.Lanes, o.Workers, o.Threads = step.Lanes{End: 1}, 1, 1
	l := Wrap(heldLink{embedded.New(1, 0), s.verdicts}, o)
	t.Cleanup(func() { _ = l.Close() })
	spec, errSpec := param.Spec{Name: "p", Kind: kind, Shape: shape, Optimizer: optim.New(optim.SGD, 1)}.Resolve()
	p, err := l.Declare(t.Context(), spec, nil)
	if err = errors.Join(errSpec, err); err != nil {
		t.Fatal(err)
	}
	s.parameter = p.(*parameter)
	return s
}

func (s scene) push(ctx context.Context, ids []uint64, values ...float32) result {
	l, r := new(grad.Load), newResult()
	if err := l.Fill(s.form, ids, param.Bytes(values), nil, true, false, 1); err != nil {
		s.Error(err)
	}
	s.Push(ctx, link.Push{Tree: step.NewGate[*grad.Load](step.Lanes{End: 1}, 0, nil).Tree(step.Partial{Lanes: 1, Weight: 1}, l)}, r)
	return r
}

// pull starts a pull of one value, and returns the function that checks it.
func (s scene) pull(ctx context.Context) func(want float32, kind error) {
	dst, r := []float32{0}, newResult()
	s.Pull(ctx, link.Pull{Dst: param.Bytes(dst)}, r)
	return func(want float32, kind error) {
		s.Helper()
		if s.want(r, kind); dst[0] != want {
			s.Errorf("pulled %v, want %v", dst[0], want)
		}
	}
}

func (s scene) want(r result, kind error) {
	s.Helper()
	if err := (<-r).err; !errors.Is(err, kind) {
		s.Errorf("got error %v, want %v", err, kind)
	}
}

func TestCallsKeepTheirOrderBehindAnExchange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newScene(t, Options{Every: 2}, param.Tensor, 1), t.Context()
		s.want(s.push(ctx, nil, 1), nil)
		exchange := s.push(ctx, nil, 2)
		brief, cancel := context.WithCancel(ctx)
		cancelled, behind := s.pull(brief), s.pull(ctx)
		later, refused := make(chan result), make(chan result)
		go func() { later <- s.push(ctx, nil, 4) }()
		go func() { refused <- s.push(brief, nil, 8) }()
		synctest.Wait()

		cancel()
		cancelled(0, context.Canceled)
		s.want(<-refused, link.Refusal{Cause: context.Canceled})
		s.verdicts <- nil
		s.want(exchange, nil)
		behind(-3, nil)
		s.want(<-later, nil)
		s.pull(ctx)(-7, nil)
	})
}

func TestFailedExchangeIsForgotten(t *testing.T) {
	for _, average := range []bool{false, true} {
		s, ctx := newScene(t, Options{Every: 2, Average: average}, param.Tensor, 1), t.Context()
		for _, round := range []struct {
			verdict error
			want    float32
		}{{nil, -3}, {param.ErrUnavailable, -3}, {nil, -6}} {
			s.want(s.push(ctx, nil, 1), nil)
			exchange := s.push(ctx, nil, 2)
			s.verdicts <- round.verdict
			s.want(exchange, round.verdict)
			s.pull(ctx)(round.want, nil)
		}
	}
}

func TestTableAccruesOneRowForEachDistinctID(t *testing.T) {
	const steps, distinct = 1000, 10
	s := newScene(t, Options{}, param.Table, 0, 2)
	for i := range uint64(steps) {
		s.want(s.push(t.Context(), []uint64{i % distinct, i % distinct}, 1, 2, 3, 4), nil)
	}
	table := s.accrual.(*table)
	if want := slices.Repeat([]float32{4 * steps / distinct, 6 * steps / distinct}, distinct); !slices.Equal(table.values, want) || len(table.index) != distinct {
		t.Errorf("%d ids have accrued %v, want %v", len(table.index), table.values, want)
	}
}
