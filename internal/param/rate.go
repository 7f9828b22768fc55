package param

import (
	"cmp"
	"fmt"
	"math"
)

// A Rate is what a push says about its step's rate: a factor on the scheduled
// one, or a rate in its place. The zero Rate leaves it as scheduled. Rates that
// mean the same are equal.
type Rate struct {
	number   float64
	outright bool
}

// NewRate returns the rate that is the number, if outright, or else the
// scheduled one times the number. A factor of 0 stands for 1.
func NewRate(number float64, outright bool) Rate {
	if number == 0 || number == 1 && !outright {
		return Rate{outright: outright}
	}
	return Rate{number, outright}
}

// Parts is the reverse of NewRate.
func (r Rate) Parts() (number float64, outright bool) { return r.number, r.outright }

// Given returns the rate of a step that has the given one in its schedule.
func (r Rate) Given(scheduled float64) float64 {
	if r.outright {
		return r.number
	}
	return float64(scheduled * cmp.Or(r.number, 1))
}

// Max chooses one of two rates, whatever their order. An outright one wins.
func (r Rate) Max(s Rate) Rate {
	if r.outright == s.outright && s.Given(1) > r.Given(1) || s.outright && !r.outright {
		return s
	}
	return r
}

// Check returns an error unless the rate is one that a step can have.
func (r Rate) Check() error {
	if !(r.number >= 0 && r.number <= math.MaxFloat32) {
		return fmt.Errorf("%w: the rate is %v; want a finite number, 0 or more", ErrInvalid, r)
	}
	return nil
}

func (r Rate) String() string {
	switch {
	case r.outright:
		return fmt.Sprint(r.number)
	case r.number == 0:
		return "the scheduled one"
	}
	return fmt.Sprint(r.number, " times the scheduled one")
}
