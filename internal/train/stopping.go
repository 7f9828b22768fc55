package train

import "github.com/gradmesh/gradmesh/internal/job"

// A plateau follows the validation loss, and decides when to cut the rate and
// when to stop.
type plateau struct {
	cutAfter, stopAfter int // zero for never
	cutFactor           float64

	best      float64 // the lowest loss
	mark      float64 // the loss at the last real gain
	idle      int     // validations since then
	seen      bool
	rateScale float64
}

// leastGain is the share by which the loss must fall to count as progress.
// Without it, a model that has converged would creep on until its last epoch.
const leastGain = 1e-4

func newPlateau(t job.Training) plateau {
	p := plateau{rateScale: 1}
	if t.CutAfter != nil && t.CutFactor != nil && t.StopAfter != nil {
		p.cutAfter, p.cutFactor, p.stopAfter = *t.CutAfter, *t.CutFactor, *t.StopAfter
	}
	return p
}

// observe takes a validation's loss, and reports whether it is the best so far.
func (p *plateau) observe(loss float64) (best bool) {
	if p.idle++; !p.seen || loss < p.mark*(1-leastGain) {
		p.mark, p.idle = loss, 0
	}
	if p.idle > 0 && p.cutAfter > 0 && p.idle%p.cutAfter == 0 {
		// The floor keeps the scale from reaching zero, which would stand for one.
		p.rateScale = max(p.rateScale*p.cutFactor, 1e-30)
	}
	if best = !p.seen || loss < p.best; best {
		p.best = loss
	}
	p.seen = true
	return best
}

func (p *plateau) exhausted() bool { return p.stopAfter > 0 && p.idle >= p.stopAfter }

// validationDue reports whether to validate after the given step of an epoch,
// counted from 1, other than its last. epochSteps is zero while unknown.
func validationDue(step, epochSteps int64) bool {
	const perEpoch, fewestSteps, firstWhenUnknown = 4, 16, 512
	if epochSteps == 0 {
		return step >= firstWhenUnknown && step&(step-1) == 0
	}
	n := min(perEpoch, epochSteps/fewestSteps)
	return step < epochSteps && step*n/epochSteps > (step-1)*n/epochSteps
}
