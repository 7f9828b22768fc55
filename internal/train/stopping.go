package train

import (
	"math/bits"

	"github.com/gradmesh/gradmesh/internal/job"
)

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

// nextValidation returns after how many steps of an epoch to validate next,
// when so many have been taken. epochSteps is zero while unknown.
func nextValidation(steps, epochSteps int64) int64 {
	const perEpoch, fewestSteps, firstWhenUnknown = 4, 16, 512
	if epochSteps == 0 {
		return max(firstWhenUnknown, int64(1)<<bits.Len64(uint64(steps)))
	}
	n := min(perEpoch, epochSteps/fewestSteps)
	if next := steps*n/epochSteps + 1; next < n {
		return (next*epochSteps + n - 1) / n
	}
	return job.WholeEpoch
}
