package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// buildAttention builds Σ softmax(scale · x·query) · x over an example's ids.
// The query is the second input, or else a parameter.
func buildAttention(b *builder, l *Layer, in []shape) (shape, forward, error) {
	width, err := in[0].width, perID(l, in[0])
	scale := *cmp.Or(l.Scale, new(1/math.Sqrt(float64(width))))
	var learned affine
	switch {
	case err != nil:
	case !(scale > 0 && scale <= math.MaxFloat32):
		err = fmt.Errorf("scale must be finite and above 0, not %g", scale)
	case len(in) == 1:
		learned.weight, err = b.param(l, ".query", Param{Role: Weight, Rows: uint64(width), Cols: 1, FanIn: width})
	case l.Share != "":
		err = errors.New("with a query as its second input, it has no parameter to share")
	case !in[1].like(shape{width: width}):
		err = fmt.Errorf("its query must be %d numbers for each example, as %q has for each id, but %q gives %v",
			width, l.Inputs[0], l.Inputs[1], in[1])
	}
	return shape{width: width, dim: width}, func(p *Pass, in []*value) *value {
		x, owners := in[0], kernel.Picks{Rows: p.owners(in[0].items.offsets)}
		var scores *value
		if learned.weight != nil {
			scores = learned.run(p, x)
		} else {
			scores = p.dot(x, p.gather(in[1], x.m.Rows, width, owners))
		}
		return p.pool(p.weigh(x, p.softmax(p.scale(scores, float32(scale)), owners)), width, poolSum)
	}, err
}

// softmax turns a score for each id into shares that add up to one in each
// example. owners picks each id's example.
func (p *Pass) softmax(scores *value, owners kernel.Picks) *value {
	ids := kernel.Picks{Offsets: scores.items.offsets}
	byExample, byID := p.dev.New(p.n, 1), p.dev.New(scores.m.Rows, 1)
	totals := func(m device.Matrix, sign float32) device.Matrix {
		p.dev.Gather(byExample, m, ids, 1, false)
		p.dev.Gather(byID, byExample, owners, sign, false)
		return byID
	}
	p.dev.Max(byExample, p.dev.New(p.n, 1), scores.m, ids)
	p.dev.Gather(byID, byExample, owners, -1, false)
	y := &value{m: p.compute(device.Expr{Op: device.Add, A: scores.m, B: byID}), items: scores.items}
	p.dev.Map(y.m, device.Expr{Op: device.Exp, A: y.m})
	p.dev.Map(y.m, device.Expr{Op: device.Divide, A: y.m, B: totals(y.m, 1)})
	p.backward(func() {
		// dx = y ⊙ (dy - Σ y ⊙ dy)
		lead := p.compute(device.Expr{Op: device.Add, A: y.grad, B: totals(p.compute(product(y.m, y.grad)), -1)})
		p.give(scores, product(y.m, lead))
	})
	return y
}

// weigh multiplies each row of x by its number in a single column.
func (p *Pass) weigh(x, weights *value) *value {
	y := &value{m: p.compute(product(x.m, weights.m)), items: x.items}
	p.backward(func() {
		p.give(x, product(y.grad, weights.m))
		p.give(weights, scaled(p.rowDots(y.grad, x.m), 1))
	})
	return y
}
