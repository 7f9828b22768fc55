package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// More ways to make one of an example's vectors, which an embedding lacks.
const (
	poolMax  = "max"
	poolLast = "last"
)

func buildPool(b *builder, l *Layer, in []shape) (shape, forward, error) {
	how := cmp.Or(l.Pool, poolSum)
	if !slices.Contains([]string{poolSum, poolMean, poolMax, poolLast}, how) {
		return shape{}, nil, fmt.Errorf("pool must be sum, mean, max or last, not %q", l.Pool)
	}
	dim, err := vectorLength(l, in[0])
	if how == poolLast && in[0].items != "" {
		err = b.ordered(l)
	}
	return shape{width: dim, dim: dim}, func(p *Pass, in []*value) *value { return p.pool(in[0], dim, how) }, err
}

// pool makes one vector of those, of length dim, that each example has.
func (p *Pass) pool(x *value, dim int, how string) *value {
	perRow, offsets := int32(x.m.Cols/dim), p.scratch(p.n+1)
	for i := range offsets {
		if offsets[i] = int32(i) * perRow; x.items != nil {
			offsets[i] = x.items.offsets[i] * perRow
		}
	}
	if how != poolLast {
		return p.reduce(x, dim, kernel.Picks{Offsets: offsets}, how)
	}
	last := kernel.Picks{Offsets: p.zeros(p.n + 1), Rows: p.scratch(p.n)[:0]}
	for i, end := range offsets[1:] {
		if end > offsets[i] {
			last.Rows = append(last.Rows, end-1)
		}
		last.Offsets[i+1] = int32(len(last.Rows))
	}
	return p.gather(x, p.n, dim, last)
}

// reduce returns the sum, the mean or the greatest of each example's picks.
func (p *Pass) reduce(x *value, dim int, picks kernel.Picks, how string) *value {
	switch how {
	case poolMax:
		y, winners := &value{m: p.dev.New(p.n, dim)}, p.dev.New(p.n, dim)
		p.dev.Max(y.m, winners, x.m.Reshape(dim), picks)
		p.backward(func() {
			grad, accumulate := p.gradOf(x)
			if !accumulate {
				p.clear(grad)
			}
			p.dev.MaxGrad(grad.Reshape(dim), y.grad, winners)
		})
		return y
	case poolMean:
		picks.Weights = make([]float32, picks.Offsets[p.n])
		for i, end := range picks.Offsets[1:] {
			for j := picks.Offsets[i]; j < end; j++ {
				picks.Weights[j] = 1 / float32(end-picks.Offsets[i])
			}
		}
	}
	return p.gather(x, p.n, dim, picks)
}

// gather returns that many sums of picks from x's vectors of length dim.
func (p *Pass) gather(x *value, sums, dim int, picks kernel.Picks) *value {
	y, src := &value{m: p.dev.New(sums, dim)}, x.m.Reshape(dim)
	p.dev.Gather(y.m, src, picks, 1, false)
	p.backward(func() {
		if !x.fixed {
			grad, accumulate := p.gradOf(x)
			p.dev.Gather(grad.Reshape(dim), y.grad, p.transposed(picks, src.Rows), 1, accumulate)
		}
	})
	return y
}

// transposed returns the picks that lead from the sums back to their sources.
// Picks without Rows must cover the sources.
func (p *Pass) transposed(picks kernel.Picks, sources int) kernel.Picks {
	var owners []int32
	if picks.Offsets != nil {
		owners = p.owners(picks.Offsets)
	}
	if picks.Rows == nil {
		return kernel.Picks{Rows: owners, Weights: picks.Weights}
	}
	starts := p.zeros(sources + 2)
	for _, row := range picks.Rows {
		starts[row+2]++
	}
	for row := 2; row < len(starts); row++ {
		starts[row] += starts[row-1]
	}
	back := kernel.Picks{Offsets: starts[:sources+1], Rows: p.scratch(len(picks.Rows)), Weights: slices.Clone(picks.Weights)}
	// next[row] begins as a source's first place, and ends as the next one's.
	next := starts[1:]
	for pick, row := range picks.Rows {
		at := next[row]
		if next[row], back.Rows[at] = at+1, int32(pick); owners != nil {
			back.Rows[at] = owners[pick]
		}
		if picks.Weights != nil {
			back.Weights[at] = picks.Weights[pick]
		}
	}
	return back
}

// owners returns i for each of offsets[i] to offsets[i+1].
func (p *Pass) owners(offsets []int32) []int32 {
	owners := p.scratch(int(offsets[len(offsets)-1]))
	for i, end := range offsets[1:] {
		for j := offsets[i]; j < end; j++ {
			owners[j] = int32(i)
		}
	}
	return owners
}

func (p *Pass) zeros(n int) []int32 {
	s := p.scratch(n)
	clear(s)
	return s
}

// clear sets m to zeros, as sums of no picks.
func (p *Pass) clear(m device.Matrix) {
	p.dev.Gather(m, m, kernel.Picks{Offsets: p.zeros(m.Rows + 1)}, 1, false)
}
