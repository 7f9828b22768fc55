package train

import (
	"math/bits"

	"github.com/gradmesh/gradmesh/internal/job"
)

// A plateau follows the validation loss, and decides when to cut the rate and
// when to stop.
type plateau struct {
	CutAfter  int     `json:"cut_after"` // zero for never
	StopAfter int     `json:"stop_after"`
	CutFactor float64 `json:"cut_factor"`

	Best      float64 `json:"best"` // the lowest loss
	Mark      float64 `json:"mark"` // the loss at the last real gain
	Idle      int     `json:"idle"` // validations since then
	Seen      bool    `json:"seen"`
	RateScale float64 `json:"rate_scale"`
}

// leastGain is the share by which the loss must fall to count as progress.
// Without it, a model that has converged would creep on until its last epoch.
const leastGain = 1e-4

func newPlateau(t job.Training) plateau {
	p := plateau{RateScale: 1}
	if t.CutAfter != nil && t.CutFactor != nil && t.StopAfter != nil {
		p.CutAfter, p.CutFactor, p.StopAfter = *t.CutAfter, *t.CutFactor, *t.StopAfter
	}
	return p
}

// observe takes a validation's loss, and reports whether it is the best so far.
func (p *plateau) observe(loss float64) (best bool) {
	if p.Idle++; !p.Seen || loss < p.Mark*(1-leastGain) {
		p.Mark, p.Idle = loss, 0
	}
	if p.Idle > 0 && p.CutAfter > 0 && p.Idle%p.CutAfter == 0 {
		// The floor keeps the scale from reaching zero, which would stand for one.
		p.RateScale = max(p.RateScale*p.CutFactor, 1e-30)
	}
	if best = !p.Seen || loss < p.Best; best {
		p.Best = loss
	}
	p.Seen = true
	return best
}

func (p *plateau) exhausted() bool { return p.StopAfter > 0 && p.Idle >= p.StopAfter }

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
