package nn

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

func buildPool(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	if l.Pool != "" && l.Pool != poolSum && l.Pool != poolMean {
		return shape{}, nil, fmt.Errorf("pool must be sum or mean, not %q", l.Pool)
	}
	dim, err := vectorLength(l, in[0])
	mean := l.Pool == poolMean
	return shape{width: dim, dim: dim}, func(p *Pass, in []*value) *value { return p.pool(in[0], dim, mean) }, err
}

// pool adds up each example's vectors of length dim, or averages them.
func (p *Pass) pool(x *value, dim int, mean bool) *value {
	perRow, offsets := int32(x.m.Cols/dim), p.scratch(p.n+1)
	for i := range offsets {
		if offsets[i] = int32(i) * perRow; x.items != nil {
			offsets[i] = x.items.offsets[i] * perRow
		}
	}
	var weights []float32
	if mean {
		for i := range p.n {
			for range offsets[i+1] - offsets[i] {
				weights = append(weights, 1/float32(offsets[i+1]-offsets[i]))
			}
		}
	}
	y := &value{m: p.dev.New(p.n, dim)}
	p.dev.Gather(y.m, x.m.Reshape(dim), kernel.Picks{Offsets: offsets, Weights: weights}, 1, false)
	p.backward(func() {
		owners := p.scratch(int(offsets[p.n]))
		for i := range p.n {
			for j := offsets[i]; j < offsets[i+1]; j++ {
				owners[j] = int32(i)
			}
		}
		grad, accumulate := p.gradOf(x)
		p.dev.Gather(grad.Reshape(dim), y.grad, kernel.Picks{Rows: owners, Weights: weights}, 1, accumulate)
	})
	return y
}
