package optim

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A Curve names the shape of a schedule.
type Curve string

// The curves, as functions of the steps t since the warm-up ended.
const (
	Constant    Curve = "constant"
	Linear      Curve = "linear"      // straight from 1 to EndFactor in Steps steps, then level
	Cosine      Curve = "cosine"      // likewise, along half a cosine wave
	Step        Curve = "step"        // Gamma^⌊t/Steps⌋
	Exponential Curve = "exponential" // Gamma^t
)

// A Schedule multiplies the rate by a factor that depends on the step. The
// factor climbs to 1 over WarmupSteps steps, and then follows the curve.
type Schedule struct {
	Kind        Curve    `json:"kind,omitempty" yaml:"kind,omitempty"` // default Constant
	WarmupSteps uint64   `json:"warmup_steps,omitempty" yaml:"warmup_steps,omitempty"`
	Steps       uint64   `json:"steps,omitempty" yaml:"steps,omitempty"`           // required by linear, cosine and step
	EndFactor   *float64 `json:"end_factor,omitempty" yaml:"end_factor,omitempty"` // linear, cosine; default 0
	Gamma       *float64 `json:"gamma,omitempty" yaml:"gamma,omitempty"`           // step, default 0.1; required by exponential
}

func (s Schedule) resolve() (Schedule, error) {
	s.Kind = cmp.Or(s.Kind, Constant)
	r := resolver{owner: "schedule " + string(s.Kind)}
	var endFactor, gamma *float64
	hasSteps := false
	switch s.Kind {
	case Constant:
	case Linear, Cosine:
		endFactor, hasSteps = new(0.0), true
	case Step:
		gamma, hasSteps = new(0.1), true
	case Exponential:
		if gamma = s.Gamma; gamma == nil {
			r.fail("%s needs gamma", r.owner)
		}
	default:
		return s, fmt.Errorf("schedule kind is %q; want one of %v", s.Kind, []Curve{Constant, Cosine, Exponential, Linear, Step})
	}
	if hasSteps && s.Steps == 0 {
		r.fail("%s needs steps", r.owner)
	} else if !hasSteps && s.Steps != 0 {
		r.fail("%s has no argument steps", r.owner)
	}
	r.number("end_factor", &s.EndFactor, endFactor, upToOne)
	r.number("gamma", &s.Gamma, gamma, upToOne)
	return s, r.err
}

// Rate returns the scheduled rate of a step, the first being step 0. The
// Config must have come from Resolve. A rule that does not learn has rate 0.
func (c Config) Rate(step uint64) float64 {
	switch {
	case c.LR == nil:
		return 0
	case c.Schedule == nil:
		return *c.LR
	}
	return float64(*c.LR * c.Schedule.factor(step))
}

func (s *Schedule) factor(t uint64) float64 {
	if t < s.WarmupSteps {
		return float64(t+1) / float64(s.WarmupSteps)
	}
	t -= s.WarmupSteps
	switch s.Kind {
	case Linear, Cosine:
		done := float64(min(t, s.Steps)) / float64(s.Steps)
		if s.Kind == Cosine && done < 1 {
			done = (1 - kernel.Cos64(float64(math.Pi*done))) / 2
		}
		return 1 - float64(done*(1-*s.EndFactor))
	case Step:
		return kernel.Pow64(*s.Gamma, float64(t/s.Steps))
	case Exponential:
		return kernel.Pow64(*s.Gamma, float64(t))
	default:
		return 1
	}
}
