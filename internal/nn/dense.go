package nn

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// An affine is activation(x·weight + bias).
type affine struct {
	weight, bias *Param // bias may be nil
	activation   kernel.Activation
}

func (b *builder) affine(l *Layer, in, out int) (a affine, err error) {
	if l.Activation != "" {
		if a.activation, err = activation(l.Activation); err != nil {
			return a, err
		}
	}
	a.weight, err = b.param(l, ".weight", Param{Role: Weight, Rows: uint64(in), Cols: out, FanIn: in})
	if err == nil && (l.Bias == nil || *l.Bias) {
		a.bias, err = b.param(l, ".bias", Param{Role: Bias, Rows: 1, Cols: out, FanIn: in})
	}
	return a, err
}

func (a *affine) run(p *Pass, x *value) *value {
	w, y := p.tensor(a.weight), p.like(x, a.weight.Cols)
	op := device.Product{A: x.m, B: w, Activation: a.activation}
	if a.bias != nil {
		op.Bias = p.tensor(a.bias)
	}
	p.dev.MatMul(y.m, op)
	p.backward(func() {
		dz := y.grad
		if a.activation != kernel.Identity {
			p.dev.Map(dz, device.Expr{Op: device.Derive, A: dz, B: y.m, Activation: a.activation})
		}
		if a.bias != nil {
			p.credit(a.bias, device.Matrix{}, dz, x.items)
		}
		p.credit(a.weight, x.m, dz, x.items)
		if !x.fixed {
			dx, accumulate := p.gradOf(x)
			p.dev.MatMul(dx, device.Product{A: dz, B: w, TransposeB: true, Accumulate: accumulate})
		}
	})
	return y
}

func buildDense(b *builder, l *Layer, in []shape) (shape, forward, error) {
	if err := size("units", l.Units); err != nil {
		return shape{}, nil, err
	}
	a, err := b.affine(l, in[0].width, l.Units)
	return shape{width: l.Units, items: in[0].items}, func(p *Pass, in []*value) *value { return a.run(p, in[0]) }, err
}

func buildBias(b *builder, l *Layer, in []shape) (shape, forward, error) {
	bias, err := b.param(l, ".bias", Param{Role: Bias, Rows: 1, Cols: in[0].width})
	return in[0], func(p *Pass, in []*value) *value { return p.shift(in[0], bias) }, err
}

// buildCross builds DCN-V2's x0 ⊙ (x·W + b) + x, of the inputs x0 and x.
func buildCross(b *builder, l *Layer, in []shape) (shape, forward, error) {
	if err := alike(l, in); err != nil {
		return shape{}, nil, err
	}
	a, err := b.affine(l, in[0].width, in[0].width)
	return in[0], func(p *Pass, in []*value) *value { return p.add(p.multiply(in[0], a.run(p, in[1])), in[1]) }, err
}

func activation(name string) (kernel.Activation, error) {
	f, ok := map[string]kernel.Activation{"relu": kernel.ReLU, "sigmoid": kernel.Sigmoid, "tanh": kernel.Tanh}[name]
	if !ok {
		return f, fmt.Errorf("activation must be relu, sigmoid or tanh, not %q", name)
	}
	return f, nil
}
