package nn

import "fmt"

func buildDot(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	return shape{width: 1, items: in[0].items}, fold((*Pass).dot), alike(l, in)
}

// vectorLength returns the length of the vectors that an example has in s.
func vectorLength(l *Layer, s shape) (int, error) {
	switch {
	case s.dim > 0:
		return s.dim, nil
	case s.items != "":
		return s.width, nil
	}
	return 0, fmt.Errorf("its input %q is not a list of vectors of one length, as embeddings of one dim are", l.Inputs[0])
}

// buildFM builds the sum of the dot products of all pairs of an example's
// vectors, as (|Σ v|² - Σ |v|²) / 2. With pool: none the products are
// element-wise, and the result is a vector.
func buildFM(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	if l.Pool != "" && l.Pool != poolSum && l.Pool != poolNone {
		return shape{}, nil, fmt.Errorf("pool must be sum or none, not %q", l.Pool)
	}
	dim, err := vectorLength(l, in[0])
	out, times := shape{width: 1}, (*Pass).dot
	if l.Pool == poolNone {
		out, times = shape{width: dim, dim: dim}, (*Pass).multiply
	}
	return out, func(p *Pass, in []*value) *value {
		v := in[0]
		sum, squares := p.pool(v, dim, poolSum), times(p, v, v)
		if v.items != nil || squares.m.Cols > out.width {
			squares = p.pool(squares, out.width, poolSum)
		}
		return p.scale(p.add(times(p, sum, sum), p.scale(squares, -1)), 0.5)
	}, err
}
