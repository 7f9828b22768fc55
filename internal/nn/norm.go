package nn

import "github.com/gradmesh/gradmesh/internal/device"

// normEpsilon is added to the variance. It is PyTorch's default.
const normEpsilon = 1e-5

// buildLayerNorm builds gain ⊙ (x - mean) / √(variance + ε) + bias, over each row.
func buildLayerNorm(b *builder, l *Layer, in []shape) (shape, forward, error) {
	width := in[0].width
	gain, err := b.param(l, ".gain", Param{Role: Gain, Rows: 1, Cols: width})
	if err != nil {
		return shape{}, nil, err
	}
	bias, err := b.param(l, ".bias", Param{Role: Bias, Rows: 1, Cols: width})
	share := 1 / float32(width)
	return in[0], func(p *Pass, in []*value) *value {
		x := in[0]
		minusShares := p.upload(1, width, func(host []float32) {
			for i := range host {
				host[i] = -share
			}
		})
		centre := func(m device.Matrix) device.Matrix {
			return p.compute(device.Expr{Op: device.Add, A: m, B: p.rowDots(m, minusShares)})
		}
		normal := centre(x.m)
		variance := p.compute(scaled(p.rowDots(normal, normal), share))
		shrink := p.compute(device.Expr{Op: device.InvSqrt, A: variance, Number: normEpsilon})
		p.dev.Map(normal, product(normal, shrink))
		y := &value{m: p.compute(product(normal, p.tensor(gain))), items: x.items}
		p.backward(func() {
			p.credit(gain, device.Matrix{}, p.compute(product(y.grad, normal)), x.items)
			// With g = dy ⊙ gain: dx = (g - mean(g) - normal · mean(g ⊙ normal)) · shrink.
			g := p.compute(product(y.grad, p.tensor(gain)))
			dx, along := centre(g), product(normal, p.compute(scaled(p.rowDots(g, normal), -share)))
			along.Accumulate = true
			p.dev.Map(dx, along)
			p.give(x, product(dx, shrink))
		})
		return p.shift(y, bias)
	}, err
}
