package gradmesh

import (
	"context"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
)

// An InitKind names a distribution of first values.
type InitKind string

// The kinds of Init.
const (
	Zeros    InitKind = param.Zeros
	Constant InitKind = param.Constant // Value
	Normal   InitKind = param.Normal   // Mean and Std
	Uniform  InitKind = param.Uniform  // from Low to High
)

// Init describes a parameter's first values. Each is a function of the client's
// seed, the parameter's name, the row's id and the column. The zero Init gives
// zeros, and setting a number that belongs to another kind is an error.
type Init struct {
	Kind  InitKind `json:"kind,omitempty" yaml:"kind,omitempty"`
	Value float64  `json:"value,omitempty" yaml:"value,omitempty"`
	Mean  float64  `json:"mean,omitempty" yaml:"mean,omitempty"`
	Std   float64  `json:"std,omitempty" yaml:"std,omitempty"`
	Low   float64  `json:"low,omitempty" yaml:"low,omitempty"`
	High  float64  `json:"high,omitempty" yaml:"high,omitempty"`
}

func (in Init) spec() param.Init {
	return param.Init{Kind: string(in.Kind), Value: in.Value, Mean: in.Mean, Std: in.Std, Low: in.Low, High: in.High}
}

// Check returns the error that declaring a parameter with in would give, if any.
func (in Init) Check() error {
	_, err := in.spec().Resolve()
	return err
}

// Reduce says what the update rule is given when a step closes.
type Reduce string

// The reductions.
const (
	// Sum, the default, is the sum of the pushed gradients.
	Sum = Reduce(param.Sum)
	// Mean is that sum divided by the total of the partials' weights. If the
	// total is zero, the step is taken with a zero gradient.
	Mean = Reduce(param.Mean)
)

// A Partial says which lanes of which step a push stands for. Its gradient is
// the sum of those lanes' gradients, added pairwise: lanes 0+1 and 2+3 first,
// then those two sums, and so on. The store finishes the same tree.
//
// A partial replaces any that it contains, and is dropped if a larger one
// contains it. The push that brings a step's last lanes takes the step.
type Partial struct {
	// Step is the parameter's version: 0 for its first step.
	Step uint64
	// Lanes is a power of two, and FirstLane a multiple of it.
	FirstLane, Lanes int
	// Weight is the total weight of the lanes' examples, added along the tree.
	Weight float32
	// RateScale multiplies the step's scheduled rate; 0 stands for 1. The
	// partials of a step must agree on it.
	RateScale float64
}

// parameter is what tensors and tables have in common.
type parameter struct{ p *store.Param }

// Name returns the name under which the parameter was declared.
func (h parameter) Name() string { return h.p.Spec().Name }

// Version returns the number of steps that the parameter has taken, which is
// the Step that its next partials must name.
func (h parameter) Version() uint64 { return h.p.Version() }

func (h parameter) pull(ctx context.Context, op string, dst []float32, ids []ID, unseenAsZero bool) error {
	err := ctx.Err()
	if err == nil {
		err = h.p.Pull(dst, ids, unseenAsZero)
	}
	return failed(op, h.Name(), err)
}

func (h parameter) push(ctx context.Context, p *Partial, ids []ID, grads, counts []float32) error {
	err := ctx.Err()
	if err == nil {
		err = h.p.Push((*step.Partial)(p), ids, grads, counts)
	}
	return failed("push", h.Name(), err)
}

func (c *Client) declare(ctx context.Context, spec param.Spec, values []float32) (parameter, error) {
	var p *store.Param
	err := ctx.Err()
	if err == nil {
		spec.Seed = c.options.Seed
		p, err = c.store.Declare(spec, values)
	}
	return parameter{p}, failed("declare "+string(spec.Kind), spec.Name, err)
}

func (c *Client) find(ctx context.Context, name string, kind param.Kind) (parameter, error) {
	var p *store.Param
	err := ctx.Err()
	if err == nil {
		p, err = c.store.Find(name, kind)
	}
	return parameter{p}, failed("find "+string(kind), name, err)
}
