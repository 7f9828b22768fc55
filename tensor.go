package gradmesh

import (
	"context"
	"slices"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A Number is a type that a tensor can hold. Integers can be set, read, and
// pushed under the rules optim.Sum, optim.Add and optim.Assign.
type Number interface {
	float32 | float64 | int32 | uint32 | int64 | uint64
}

// A TensorSpecOf describes a dense parameter.
type TensorSpecOf[T Number] struct {
	// Shape has 1 to 8 dimensions. The last is a row, and values run row by row.
	Shape []int
	// Init or else Values gives the first values.
	Init      Init
	Values    []T
	Optimizer optim.Config
	Reduce    Reduce
}

// A TensorOf is a dense parameter.
type TensorOf[T Number] struct{ *parameter }

type (
	// A Tensor is the usual TensorOf.
	Tensor = TensorOf[float32]
	// A TensorSpec describes a Tensor.
	TensorSpec = TensorSpecOf[float32]
)

// DeclareTensor declares a tensor. Declaring a name again returns the tensor as
// it stands, provided that the type, the seed and the spec, Values aside, are
// the same.
func DeclareTensor[T Number](ctx context.Context, c *Client, name string, s TensorSpecOf[T]) (*TensorOf[T], error) {
	p, err := c.declare(ctx, param.Spec{
		Name: name, Kind: param.Tensor, Type: param.TypeOf[T](), Shape: s.Shape,
		Init: s.Init.spec(), Optimizer: s.Optimizer, Reduce: param.Reduce(s.Reduce),
	}, param.Bytes(s.Values))
	if err != nil {
		return nil, err
	}
	return &TensorOf[T]{p}, nil
}

// FindTensor returns a tensor that has been declared or loaded.
func FindTensor[T Number](ctx context.Context, c *Client, name string) (*TensorOf[T], error) {
	p, err := c.find(ctx, name, param.Tensor, param.TypeOf[T]())
	if err != nil {
		return nil, err
	}
	return &TensorOf[T]{p}, nil
}

// Tensor is DeclareTensor for float32.
func (c *Client) Tensor(ctx context.Context, name string, s TensorSpec) (*Tensor, error) {
	return DeclareTensor(ctx, c, name, s)
}

// FindTensor is the function of that name for float32.
func (c *Client) FindTensor(ctx context.Context, name string) (*Tensor, error) {
	return FindTensor[float32](ctx, c, name)
}

// Shape returns the tensor's dimensions.
func (t *TensorOf[T]) Shape() []int { return slices.Clone(t.spec.Shape) }

// Pull copies the tensor into dst, as it is after the steps for which this
// client has pushed all of its lanes.
func (t *TensorOf[T]) Pull(ctx context.Context, dst []T) error {
	return t.pull(ctx, t.blocking("pull", pulling), link.Pull{Dst: param.Bytes(dst)}).end()
}

// Push gives all of the client's lanes of a step, by default with weight 1.
// Each row counts as occurring once.
func (t *TensorOf[T]) Push(ctx context.Context, grad []T, options ...PushOption) error {
	return t.push(ctx, t.blocking("push", pushing), &push{values: param.Bytes(grad), options: options}).end()
}

// PushPartial adds some lanes' gradient to the open step. counts says how often
// each row occurred in them, and may be nil unless the optimizer has
// L2PerOccurrence.
func (t *TensorOf[T]) PushPartial(ctx context.Context, p Partial, grad []T, counts []float32) error {
	return t.push(ctx, t.blocking("push", pushing), &push{partial: p.place(), isPartial: true, values: param.Bytes(grad), counts: counts}).end()
}

// PushPull is Push and then Pull, in one round trip. dst may be grad.
func (t *TensorOf[T]) PushPull(ctx context.Context, dst, grad []T, options ...PushOption) error {
	return t.push(ctx, t.blocking("push and pull", pushing), &push{values: param.Bytes(grad), dst: param.Bytes(dst), pulls: true, options: options}).end()
}

// Set replaces the tensor's values. It is not a step: it waits for no other
// worker, and leaves the optimizer's state and the open step alone.
func (t *TensorOf[T]) Set(ctx context.Context, values []T) error {
	return t.set(ctx, t.blocking("set", pushing), param.Bytes(values)).end()
}

// StartPull is Pull without the wait.
func (t *TensorOf[T]) StartPull(ctx context.Context, dst []T) *Call {
	return t.pull(ctx, t.started("pull", pulling), link.Pull{Dst: param.Bytes(dst)}).release()
}

// StartPush is Push without the wait.
func (t *TensorOf[T]) StartPush(ctx context.Context, grad []T, options ...PushOption) *Call {
	return t.push(ctx, t.started("push", pushing), &push{values: param.Bytes(grad), options: options}).release()
}

// StartPushPartial is PushPartial without the wait.
func (t *TensorOf[T]) StartPushPartial(ctx context.Context, p Partial, grad []T, counts []float32) *Call {
	return t.push(ctx, t.started("push", pushing), &push{partial: p.place(), isPartial: true, values: param.Bytes(grad), counts: counts}).release()
}

// StartSet is Set without the wait.
func (t *TensorOf[T]) StartSet(ctx context.Context, values []T) *Call {
	return t.set(ctx, t.started("set", pushing), param.Bytes(values)).release()
}

// StartPushPull is PushPull without the wait.
func (t *TensorOf[T]) StartPushPull(ctx context.Context, dst, grad []T, options ...PushOption) *Call {
	return t.push(ctx, t.started("push and pull", pushing), &push{values: param.Bytes(grad), dst: param.Bytes(dst), pulls: true, options: options}).release()
}
