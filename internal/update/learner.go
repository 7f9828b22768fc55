package update

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/optim"
)

// A learner prepares a gradient as the settings for any rule ask, and hands it
// to the rule's core.
type learner[F kernel.Float] struct {
	config    optim.Config
	dim       int
	core      core[F]
	squarable F // the squares of a row of numbers up to this have a finite sum
}

func newLearner[F kernel.Float](r *Rule[F], dim, ruleDim int) *learner[F] {
	l := &learner[F]{config: r.config, dim: dim, squarable: 0x1p48}
	if wide, ok := any(l).(*learner[float64]); ok {
		wide.squarable = 0x1p480
	}
	switch rule := r.config.Rule; {
	case rule == optim.Formula:
		l.core = written(r, ruleDim)
	case rule.IsBuiltIn():
		_, l.core = builtIn[F](r.config, dim)
	default:
		l.core = any(registered(any(r).(*Rule[float32]), ruleDim)).(core[F])
	}
	return l
}

func (l *learner[F]) apply(t Tick, s *Span[F], grad []F, counts []float32, divisor float32, scratch []F) {
	c, w := &l.config, s.Values
	scratch = scratch[:len(w)]
	if c.L2PerOccurrence > 0 && counts != nil {
		copy(scratch, grad) // free if they are the same
		grad = scratch
		l.penalizeOccurrences(grad, w, counts)
	}
	if divisor != 1 {
		kernel.Divide(scratch, grad, F(divisor))
		grad = scratch
	}
	if c.ClipValue > 0 {
		kernel.Clip(scratch, grad, F(c.ClipValue))
		grad = scratch
	}
	if c.ClipRowNorm > 0 {
		l.clipRows(scratch, grad)
		grad = scratch
	}
	if (c.L1 > 0 || c.L2 > 0) && c.Rule != optim.FTRL {
		kernel.Penalize(scratch, grad, w, F(c.L1), F(c.L2))
		grad = scratch
	}
	if shrink := F(t.shrink); shrink != 1 {
		kernel.Scale(w, w, shrink)
	}
	l.core(t, s, grad, scratch)
}

func (l *learner[F]) penalizeOccurrences(grad, w []F, counts []float32) {
	var buf [64]F
	penalty := F(l.config.L2PerOccurrence)
	for at := 0; at < len(counts); at += len(buf) {
		scales := buf[:min(len(buf), len(counts)-at)]
		for i, count := range counts[at:][:len(scales)] {
			scales[i] = F(count) * penalty
		}
		kernel.AddRowsScaled(grad[at*l.dim:], w[at*l.dim:], scales, l.dim)
	}
}

func (l *learner[F]) clipRows(dst, grad []F) {
	limit := F(l.config.ClipRowNorm)
	for at := 0; at < len(dst); at += l.dim {
		d, g := dst[at:][:l.dim], grad[at:][:l.dim]
		// The gradients that most need clipping are those whose squares
		// overflow, so measure those in units of their largest element.
		unit := F(1)
		if peak := kernel.Peak(g); peak > l.squarable {
			kernel.Divide(d, g, peak)
			g, unit = d, peak
		}
		norm := kernel.Sqrt(kernel.Dot(g, g))
		kernel.Scale(d, g, min(unit, limit/(norm+1e-6))) // 1e-6 as in PyTorch
	}
}
