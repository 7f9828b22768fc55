package update

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/optim"
)

// A core is the part of a step that differs between rules. It may overwrite
// scratch, which may be grad.
type core[F kernel.Float] func(t Tick, s *Span[F], grad, scratch []F)

// builtIn returns a rule's state and core. The formulas stand above their kernels.
func builtIn[F kernel.Float](c optim.Config, dim int) ([]Slot, core[F]) {
	switch c.Rule {
	case optim.SGD:
		return sgd[F](c)
	case optim.Adagrad:
		return adagrad[F](c)
	case optim.RowwiseAdagrad:
		return rowwiseAdagrad[F](c, dim)
	case optim.Adadelta:
		return adadelta[F](c)
	case optim.RMSProp:
		return rmsprop[F](c)
	case optim.Adam:
		return adam[F](c)
	case optim.Adamax:
		return adamax[F](c)
	case optim.FTRL:
		return ftrl[F](c)
	}
	panic("update: unresolved rule " + c.Rule)
}

// guard turns an argument that keeps a denominator from zero into one that
// does so even when set to zero. Otherwise 0/0 would fill a tensor's untouched
// rows with NaN, and not a table's. The floor is near the root of the smallest
// normal float32, where squared gradients vanish.
func guard[F kernel.Float](eps float64) F { return F(max(eps, 1e-18)) }

func decay[F kernel.Float](keep float64) kernel.Decay[F] {
	return kernel.Decay[F]{Keep: F(keep), Take: F(1 - keep)}
}

func sgd[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	momentum := F(*c.Momentum)
	if momentum == 0 {
		return nil, func(t Tick, s *Span[F], grad, _ []F) { kernel.AddScaled(s.Values, grad, -F(t.rate)) }
	}
	ofGrad, ofVelocity := F(0), F(1)
	if *c.Nesterov {
		ofGrad, ofVelocity = 1, momentum
	}
	return []Slot{{Name: "momentum_buffer"}}, func(t Tick, s *Span[F], grad, _ []F) {
		d := kernel.Decay[F]{Keep: momentum, Take: F(1 - *c.Dampening)}
		if t.step == 0 {
			d.Take = 1 // PyTorch does not dampen the first gradient
		}
		kernel.Momentum(s.Values, s.State[0], grad, F(t.rate), d, ofGrad, ofVelocity)
	}
}

func adagrad[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	eps := guard[F](*c.Eps)
	return []Slot{{Name: "sum", Initial: *c.InitialAccumulatorValue}}, func(t Tick, s *Span[F], grad, _ []F) {
		kernel.Adagrad(s.Values, s.State[0], grad, F(t.rate), eps)
	}
}

// rowwiseAdagrad applies, to each row,
//
//	sum += mean(g²);  w -= rate·g / (√sum + eps).
func rowwiseAdagrad[F kernel.Float](c optim.Config, dim int) ([]Slot, core[F]) {
	eps := guard[F](*c.Eps)
	slots := []Slot{{Name: "sum", PerRow: true, Initial: *c.InitialAccumulatorValue}}
	return slots, func(t Tick, s *Span[F], grad, _ []F) {
		sum := s.State[0]
		for i := range sum {
			g := grad[i*dim:][:dim]
			sum[i] += kernel.Dot(g, g) / F(dim)
			kernel.AddScaled(s.Values[i*dim:][:dim], g, -F(t.rate)/(kernel.Sqrt(sum[i])+eps))
		}
	}
}

func adadelta[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	d, eps := decay[F](*c.Rho), guard[F](*c.Eps)
	return []Slot{{Name: "square_avg"}, {Name: "acc_delta"}}, func(t Tick, s *Span[F], grad, _ []F) {
		kernel.Adadelta(s.Values, s.State[0], s.State[1], grad, F(t.rate), d, eps)
	}
}

// rmsprop scales the gradient and hands it to SGD.
func rmsprop[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	d, eps, momentum := decay[F](*c.Alpha), guard[F](*c.Eps), F(*c.Momentum)
	slots := []Slot{{Name: "square_avg"}}
	if *c.Centered {
		slots = append(slots, Slot{Name: "grad_avg"})
	}
	if momentum > 0 {
		slots = append(slots, Slot{Name: "momentum_buffer"})
	}
	return slots, func(t Tick, s *Span[F], grad, direction []F) {
		if *c.Centered {
			kernel.CenteredRMS(direction, s.State[0], s.State[1], grad, d, eps)
		} else {
			kernel.RMS(direction, s.State[0], grad, d, eps)
		}
		if momentum > 0 {
			kernel.Momentum(s.Values, s.State[len(slots)-1], direction, F(t.rate), kernel.Decay[F]{Keep: momentum, Take: 1}, 0, 1)
		} else {
			kernel.AddScaled(s.Values, direction, -F(t.rate))
		}
	}
}

func adam[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	d1, d2, eps := decay[F](c.Betas[0]), decay[F](c.Betas[1]), guard[F](*c.Eps)
	slots := []Slot{{Name: "exp_avg"}, {Name: "exp_avg_sq"}}
	if *c.AMSGrad {
		slots = append(slots, Slot{Name: "max_exp_avg_sq"})
	}
	return slots, func(t Tick, s *Span[F], grad, _ []F) {
		kernel.Adam(s.Values, s.State[0], s.State[1], s.State[len(slots)-1], grad, F(t.rate), d1, d2, F(t.unbias), eps)
	}
}

func adamax[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	d, keep, eps := decay[F](c.Betas[0]), F(c.Betas[1]), guard[F](*c.Eps)
	return []Slot{{Name: "exp_avg"}, {Name: "exp_inf"}}, func(t Tick, s *Span[F], grad, _ []F) {
		kernel.Adamax(s.Values, s.State[0], s.State[1], grad, F(t.rate), d, keep, eps)
	}
}

func ftrl[F kernel.Float](c optim.Config) ([]Slot, core[F]) {
	beta, l1, l2 := guard[F](*c.Beta), F(c.L1), F(c.L2)
	return []Slot{{Name: "z"}, {Name: "n"}}, func(t Tick, s *Span[F], grad, _ []F) {
		// The formula divides by the rate, so a schedule that has run
		// down to nothing stops the rule.
		if rate := F(t.rate); rate > 1e-18 {
			kernel.FTRL(s.Values, s.State[0], s.State[1], grad, rate, beta, l1, l2)
		}
	}
}
