package gradmesh

import (
	"context"
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A TensorSpec describes a dense parameter.
type TensorSpec struct {
	// Shape has 1 to 8 dimensions. The last is a row, and values run row by row.
	Shape []int
	// Init or else Values gives the first values.
	Init      Init
	Values    []float32
	Optimizer optim.Config
	Reduce    Reduce
}

// A Tensor is a dense parameter.
type Tensor struct{ parameter }

// Tensor declares a tensor. Declaring a name again returns the tensor as it
// stands, provided that the seed and the spec, Values aside, are the same.
func (c *Client) Tensor(ctx context.Context, name string, s TensorSpec) (*Tensor, error) {
	p, err := c.declare(ctx, param.Spec{
		Name: name, Kind: param.Tensor, Shape: s.Shape,
		Init: s.Init.spec(), Optimizer: s.Optimizer, Reduce: param.Reduce(s.Reduce),
	}, s.Values)
	if err != nil {
		return nil, err
	}
	return &Tensor{p}, nil
}

// FindTensor returns a tensor that has been declared or loaded.
func (c *Client) FindTensor(ctx context.Context, name string) (*Tensor, error) {
	p, err := c.find(ctx, name, param.Tensor)
	if err != nil {
		return nil, err
	}
	return &Tensor{p}, nil
}

// Shape returns the tensor's dimensions.
func (t *Tensor) Shape() []int { return slices.Clone(t.p.Spec().Shape) }

// Pull copies the tensor into dst, as it was when its last step closed.
func (t *Tensor) Pull(ctx context.Context, dst []float32) error {
	return t.pull(ctx, "pull", dst, nil, false)
}

// Push takes a whole step, of weight 1, in which each row occurs once.
func (t *Tensor) Push(ctx context.Context, grad []float32) error {
	return t.push(ctx, nil, nil, grad, nil)
}

// PushPartial adds some lanes' gradient to the open step. counts says how often
// each row occurred in them, and may be nil unless the optimizer has
// L2PerOccurrence.
func (t *Tensor) PushPartial(ctx context.Context, p Partial, grad, counts []float32) error {
	return t.push(ctx, &p, nil, grad, counts)
}
