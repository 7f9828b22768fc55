package nn

import (
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// alike requires that all inputs have one shape.
func alike(l *Layer, in []shape) error {
	for i, s := range in {
		if !s.like(in[0]) {
			return fmt.Errorf("its inputs must be alike, but %q gives %v and %q gives %v", l.Inputs[0], in[0], l.Inputs[i], s)
		}
	}
	return nil
}

// fold applies op to the inputs from left to right.
func fold(op func(p *Pass, a, b *value) *value) forward {
	return func(p *Pass, in []*value) *value {
		y := in[0]
		for _, x := range in[1:] {
			y = op(p, y, x)
		}
		return y
	}
}

func buildAdd(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	return in[0], fold((*Pass).add), alike(l, in)
}

func buildMultiply(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	return in[0], fold((*Pass).multiply), alike(l, in)
}

func buildActivation(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	f, err := activation(l.Activation)
	return in[0], func(p *Pass, in []*value) *value {
		x := in[0]
		y := &value{m: p.compute(device.Expr{Op: device.Activate, A: x.m, Activation: f}), items: x.items}
		p.backward(func() { p.give(x, device.Expr{Op: device.Derive, A: y.grad, B: y.m, Activation: f}) })
		return y
	}, err
}

func buildDropout(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	if !(l.Rate >= 0 && l.Rate < 1) {
		return shape{}, nil, fmt.Errorf("rate must be at least 0 and below 1, not %g", l.Rate)
	}
	salt, threshold, keep := xxh3.HashString(l.Name), uint32(l.Rate*(1<<32)), float32(1/(1-l.Rate))
	return in[0], func(p *Pass, in []*value) *value {
		x := in[0]
		if !p.training {
			return x
		}
		keys := make([]uint32, 0, x.m.Rows)
		for i := range p.n {
			example, rows := kernel.Mix64(kernel.Mix64(p.noise^salt)+uint64(p.batch.Before+p.first+i)), int32(1)
			if x.items != nil {
				rows = x.items.offsets[i+1] - x.items.offsets[i]
			}
			for item := range uint64(rows) {
				keys = append(keys, uint32(kernel.Mix64(example+item)))
			}
		}
		mask := p.like(x, x.m.Cols)
		mask.fixed = true
		p.dev.DropMask(mask.m, keys, threshold, keep)
		return p.multiply(x, mask)
	}, nil
}

func buildConcat(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	out := shape{dim: in[0].dim, items: in[0].items}
	for i, s := range in {
		if s.items != out.items {
			return out, nil, fmt.Errorf("it cannot join %q, with %v, and %q, with %v", l.Inputs[0], in[0], l.Inputs[i], s)
		}
		if out.width += s.width; s.dim != out.dim {
			out.dim = 0
		}
	}
	return out, func(p *Pass, in []*value) *value {
		y, next := p.like(in[0], out.width), 0
		for _, x := range in {
			at := next
			p.dev.Map(y.m.Columns(at, x.m.Cols), scaled(x.m, 1))
			p.backward(func() { p.give(x, scaled(y.grad.Columns(at, x.m.Cols), 1)) })
			next += x.m.Cols
		}
		return y
	}, nil
}
