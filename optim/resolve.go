package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// defaults holds every argument that each rule has.
var defaults = map[Rule]Config{
	SGD:            {LR: new(1e-3), Momentum: new(0.0), Dampening: new(0.0), Nesterov: new(false)},
	Adagrad:        {LR: new(1e-2), LRDecay: new(0.0), InitialAccumulatorValue: new(0.0), Eps: new(1e-10)},
	RowwiseAdagrad: {LR: new(1e-2), LRDecay: new(0.0), InitialAccumulatorValue: new(0.0), Eps: new(1e-10)},
	Adadelta:       {LR: new(1.0), Rho: new(0.9), Eps: new(1e-6)},
	RMSProp:        {LR: new(1e-2), Alpha: new(0.99), Momentum: new(0.0), Centered: new(false), Eps: new(1e-8)},
	Adam:           {LR: new(1e-3), Betas: []float64{0.9, 0.999}, AMSGrad: new(false), Eps: new(1e-8)},
	Adamax:         {LR: new(2e-3), Betas: []float64{0.9, 0.999}, Eps: new(1e-8)},
	FTRL:           {LR: new(0.1), Beta: new(1.0)},
	Formula:        {}, // see resolveFormula
	Sum:            {},
	Add:            {},
	Assign:         {},
}

// defaultRate is that of a user's rule.
const defaultRate = 1e-3

// Resolve checks c and returns it with its defaults written out. The result
// shares no memory with c, and resolves to itself.
func (c Config) Resolve() (Config, error) {
	if c.Rule == "" && c.Formula != "" {
		c.Rule = Formula
	} else if c.Rule == "" && c.Frozen {
		c.Rule = SGD
	}
	d, err := c.resolveUsers()
	if err != nil {
		return Config{}, err
	}
	r := resolver{owner: "rule " + string(c.Rule)}
	r.number("lr", &c.LR, d.LR, nonNegative)
	r.number("momentum", &c.Momentum, d.Momentum, nonNegative)
	r.number("dampening", &c.Dampening, d.Dampening, upToOne)
	r.number("lr_decay", &c.LRDecay, d.LRDecay, nonNegative)
	r.number("initial_accumulator_value", &c.InitialAccumulatorValue, d.InitialAccumulatorValue, nonNegative)
	r.number("rho", &c.Rho, d.Rho, upToOne)
	r.number("alpha", &c.Alpha, d.Alpha, upToOne)
	r.number("beta", &c.Beta, d.Beta, nonNegative)
	r.number("eps", &c.Eps, d.Eps, nonNegative)
	fill(&r, "nesterov", &c.Nesterov, d.Nesterov)
	fill(&r, "centered", &c.Centered, d.Centered)
	fill(&r, "amsgrad", &c.AMSGrad, d.AMSGrad)
	r.betas(&c.Betas, d.Betas)
	r.setting("l1", c.L1, c.Rule)
	r.setting("l2", c.L2, c.Rule)
	r.setting("l2_per_occurrence", c.L2PerOccurrence, c.Rule)
	r.setting("decay", c.Decay, c.Rule)
	r.setting("clip_value", c.ClipValue, c.Rule)
	r.setting("clip_row_norm", c.ClipRowNorm, c.Rule)
	switch {
	case r.err != nil:
		return Config{}, r.err
	case !c.Rule.Learns() && c.Schedule != nil:
		return Config{}, fmt.Errorf("rule %s has no rate to schedule", c.Rule)
	case c.Rule == FTRL && c.Decay != 0:
		return Config{}, errors.New("rule ftrl has no decay, as it computes each value afresh; use l2")
	case c.Rule == SGD && *c.Nesterov && (*c.Momentum == 0 || *c.Dampening != 0):
		return Config{}, errors.New("nesterov needs a momentum, and no dampening")
	case c.Rule == SGD && *c.Momentum == 0 && *c.Dampening != 0:
		return Config{}, errors.New("dampening needs a momentum")
	}
	if c.Schedule != nil {
		s, err := c.Schedule.resolve()
		if err != nil {
			return Config{}, err
		}
		c.Schedule = &s
	}
	return c, nil
}

// An interval is the legal values of an argument: from 0 to most.
type interval struct {
	most float64
	text string
}

var (
	nonNegative = interval{math.MaxFloat32, "a finite number, 0 or more"}
	upToOne     = interval{1, "from 0 to 1"}
	belowOne    = interval{1 - 0x1p-24, "at least 0 and below 1"}
)

// A resolver fills in the arguments of one rule or schedule, and keeps the
// first error.
type resolver struct {
	owner string
	err   error
}

func (r *resolver) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// fill replaces an argument by a copy of itself or of its default. A nil
// default means that the owner has no such argument.
func fill[T any](r *resolver, name string, arg **T, def *T) {
	switch {
	case *arg != nil && def == nil:
		r.fail("%s has no argument %s", r.owner, name)
	case *arg != nil:
		*arg = new(**arg)
	case def != nil:
		*arg = new(*def)
	}
}

func (r *resolver) number(name string, arg **float64, def *float64, legal interval) {
	if fill(r, name, arg, def); *arg != nil {
		r.check(name, **arg, legal)
	}
}

// setting checks a penalty or a bound, which any rule that learns may have.
func (r *resolver) setting(name string, x float64, rule Rule) {
	if x != 0 && !rule.Learns() {
		r.fail("%s has no argument %s", r.owner, name)
	}
	r.check(name, x, nonNegative)
}

func (r *resolver) check(name string, x float64, legal interval) {
	if !(x >= 0 && x <= legal.most) {
		r.fail("%s is %v; want %s", name, x, legal.text)
	}
}

func (r *resolver) betas(arg *[]float64, def []float64) {
	switch {
	case *arg == nil:
		*arg = slices.Clone(def)
	case def == nil:
		r.fail("%s has no argument betas", r.owner)
	case len(*arg) != 2:
		r.fail("betas is %v; want two numbers", *arg)
	default:
		*arg = slices.Clone(*arg)
		r.check("betas[0]", (*arg)[0], belowOne)
		r.check("betas[1]", (*arg)[1], belowOne)
	}
}
