package update

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/optim"
)

// A formula is the part of a step that differs between rules. It may overwrite
// scratch, which may be grad.
type formula func(t Tick, s *Span, grad, scratch []float32)

// formulaOf returns a rule's state and formula. The formulas stand above their
// kernels.
func formulaOf(c optim.Config, dim int) ([]Slot, formula) {
	switch c.Rule {
	case optim.SGD:
		return sgd(c)
	case optim.Adagrad:
		return adagrad(c)
	case optim.RowwiseAdagrad:
		return rowwiseAdagrad(c, dim)
	case optim.Adadelta:
		return adadelta(c)
	case optim.RMSProp:
		return rmsprop(c)
	case optim.Adam:
		return adam(c)
	case optim.Adamax:
		return adamax(c)
	case optim.FTRL:
		return ftrl(c)
	}
	panic("update: unresolved rule " + c.Rule)
}

// guard turns an argument that keeps a denominator from zero into one that
// does so even when set to zero. Otherwise 0/0 would fill a tensor's untouched
// rows with NaN, and not a table's. The floor is near the root of the smallest
// normal float32, where squared gradients vanish.
func guard(eps float64) float32 { return float32(max(eps, 1e-18)) }

func decay(keep float64) kernel.Decay {
	return kernel.Decay{Keep: float32(keep), Take: float32(1 - keep)}
}

func sgd(c optim.Config) ([]Slot, formula) {
	momentum := float32(*c.Momentum)
	if momentum == 0 {
		return nil, func(t Tick, s *Span, grad, _ []float32) { kernel.AddScaled(s.Values, grad, -t.rate) }
	}
	ofGrad, ofVelocity := float32(0), float32(1)
	if *c.Nesterov {
		ofGrad, ofVelocity = 1, momentum
	}
	return []Slot{{Name: "momentum_buffer"}}, func(t Tick, s *Span, grad, _ []float32) {
		d := kernel.Decay{Keep: momentum, Take: float32(1 - *c.Dampening)}
		if t.first {
			d.Take = 1 // PyTorch does not dampen the first gradient
		}
		kernel.Momentum(s.Values, s.State[0], grad, t.rate, d, ofGrad, ofVelocity)
	}
}

func adagrad(c optim.Config) ([]Slot, formula) {
	eps := guard(*c.Eps)
	return []Slot{{Name: "sum", Initial: float32(*c.InitialAccumulatorValue)}}, func(t Tick, s *Span, grad, _ []float32) {
		kernel.Adagrad(s.Values, s.State[0], grad, t.rate, eps)
	}
}

// rowwiseAdagrad applies, to each row,
//
//	sum += mean(g²);  w -= rate·g / (√sum + eps).
func rowwiseAdagrad(c optim.Config, dim int) ([]Slot, formula) {
	eps := guard(*c.Eps)
	slots := []Slot{{Name: "sum", PerRow: true, Initial: float32(*c.InitialAccumulatorValue)}}
	return slots, func(t Tick, s *Span, grad, _ []float32) {
		sum := s.State[0]
		for i := range sum {
			g := grad[i*dim:][:dim]
			sum[i] += kernel.Dot(g, g) / float32(dim)
			kernel.AddScaled(s.Values[i*dim:][:dim], g, -t.rate/(kernel.Sqrt(sum[i])+eps))
		}
	}
}

func adadelta(c optim.Config) ([]Slot, formula) {
	d, eps := decay(*c.Rho), guard(*c.Eps)
	return []Slot{{Name: "square_avg"}, {Name: "acc_delta"}}, func(t Tick, s *Span, grad, _ []float32) {
		kernel.Adadelta(s.Values, s.State[0], s.State[1], grad, t.rate, d, eps)
	}
}

// rmsprop scales the gradient and hands it to SGD.
func rmsprop(c optim.Config) ([]Slot, formula) {
	d, eps, momentum := decay(*c.Alpha), guard(*c.Eps), float32(*c.Momentum)
	slots := []Slot{{Name: "square_avg"}}
	if *c.Centered {
		slots = append(slots, Slot{Name: "grad_avg"})
	}
	if momentum > 0 {
		slots = append(slots, Slot{Name: "momentum_buffer"})
	}
	return slots, func(t Tick, s *Span, grad, direction []float32) {
		if *c.Centered {
			kernel.CenteredRMS(direction, s.State[0], s.State[1], grad, d, eps)
		} else {
			kernel.RMS(direction, s.State[0], grad, d, eps)
		}
		if momentum > 0 {
			kernel.Momentum(s.Values, s.State[len(slots)-1], direction, t.rate, kernel.Decay{Keep: momentum, Take: 1}, 0, 1)
		} else {
			kernel.AddScaled(s.Values, direction, -t.rate)
		}
	}
}

func adam(c optim.Config) ([]Slot, formula) {
	d1, d2, eps := decay(c.Betas[0]), decay(c.Betas[1]), guard(*c.Eps)
	slots := []Slot{{Name: "exp_avg"}, {Name: "exp_avg_sq"}}
	if *c.AMSGrad {
		slots = append(slots, Slot{Name: "max_exp_avg_sq"})
	}
	return slots, func(t Tick, s *Span, grad, _ []float32) {
		kernel.Adam(s.Values, s.State[0], s.State[1], s.State[len(slots)-1], grad, t.rate, d1, d2, t.unbias, eps)
	}
}

func adamax(c optim.Config) ([]Slot, formula) {
	d, keep, eps := decay(c.Betas[0]), float32(c.Betas[1]), guard(*c.Eps)
	return []Slot{{Name: "exp_avg"}, {Name: "exp_inf"}}, func(t Tick, s *Span, grad, _ []float32) {
		kernel.Adamax(s.Values, s.State[0], s.State[1], grad, t.rate, d, keep, eps)
	}
}

func ftrl(c optim.Config) ([]Slot, formula) {
	beta, l1, l2 := guard(*c.Beta), float32(c.L1), float32(c.L2)
	return []Slot{{Name: "z"}, {Name: "n"}}, func(t Tick, s *Span, grad, _ []float32) {
		// The formula divides by the rate, so a schedule that has run
		// down to nothing stops the rule.
		if t.rate > 1e-18 {
			kernel.FTRL(s.Values, s.State[0], s.State[1], grad, t.rate, beta, l1, l2)
		}
	}
}
