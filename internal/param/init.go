package param

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Init describes a parameter's first values. The zero Init gives zeros.
type Init struct {
	// Kind is "zeros", "constant" (Value), "normal" (Mean, Std) or "uniform"
	// (Low, High). Setting another kind's numbers is an error.
	Kind  string  `json:"kind,omitempty" yaml:"kind,omitempty"`
	Value float64 `json:"value,omitempty" yaml:"value,omitempty"`
	Mean  float64 `json:"mean,omitempty" yaml:"mean,omitempty"`
	Std   float64 `json:"std,omitempty" yaml:"std,omitempty"`
	Low   float64 `json:"low,omitempty" yaml:"low,omitempty"`
	High  float64 `json:"high,omitempty" yaml:"high,omitempty"`
}

// The kinds of Init.
const (
	Zeros    = "zeros"
	Constant = "constant"
	Normal   = "normal"
	Uniform  = "uniform"
)

// Resolve checks in and returns it with its kind written out.
func (in Init) Resolve() (Init, error) {
	in.Kind = cmp.Or(in.Kind, Zeros)
	own, wants, ok := Init{Kind: in.Kind}, "", true
	switch in.Kind {
	case Zeros:
		wants = "no numbers"
	case Constant:
		own.Value, wants = in.Value, "only a value"
	case Normal:
		own.Mean, own.Std, wants, ok = in.Mean, in.Std, "only a mean and a positive std", in.Std > 0
	case Uniform:
		own.Low, own.High, wants, ok = in.Low, in.High, "only a low and a greater high", in.Low < in.High
	default:
		return in, fmt.Errorf("%w: init kind is %q; want zeros, constant, normal or uniform", ErrInvalid, in.Kind)
	}
	const largest = 1e37 // leaves room for the tails
	for _, x := range []float64{in.Value, in.Mean, in.Std, in.Low, in.High} {
		if !(math.Abs(x) <= largest) {
			return in, fmt.Errorf("%w: init has the number %v; want one within ±%v", ErrInvalid, x, largest)
		}
	}
	if !ok || own != in {
		return in, fmt.Errorf("%w: init %s takes %s; got %+v", ErrInvalid, in.Kind, wants, in)
	}
	return in, nil
}

// An Initializer computes first values, each from a hash of the seed, the
// parameter's name, the row's id and the column. They are part of the file
// format, as a saved table gives them to the rows that it does not hold.
//
// It runs for every new row, so it is kept to one hash for four values. Each is
// a sum of two entries that two bytes of the hash pick from small lists.
type Initializer[T Number] struct {
	key          uint64
	random       bool
	coarse, fine [256]T
}

// NewInitializer returns the initializer of a resolved spec.
func NewInitializer[T Number](s *Spec) *Initializer[T] {
	in := s.Init
	z := &Initializer[T]{key: kernel.Mix64(xxh3.HashString(s.Name) + kernel.Mix64(s.Seed)), random: true}
	for i := range z.coarse {
		var coarse, fine float64
		switch in.Kind {
		case Normal: // a sum of normals is normal, and 0.8² + 0.6² = 1
			q := float64(in.Std * normalQuantiles()[i])
			coarse, fine = in.Mean+float64(0.8*q), 0.6*q
		case Uniform:
			cell := float64((in.High - in.Low) / 256)
			coarse, fine = in.Low+float64(cell*float64(i)), cell*(float64(i)+0.5)/256
		default:
			coarse, z.random = in.Value, false
		}
		z.coarse[i], z.fine[i] = T(coarse), T(fine)
	}
	return z
}

// Row sets dst to the first values of a row.
func (z *Initializer[T]) Row(dst []T, id uint64) { z.run(dst, kernel.Mix64(id^z.key)) }

// Span sets dst to the first values of a tensor, from the given value on.
func (z *Initializer[T]) Span(dst []T, from, dim int) {
	for row, column := from/dim, from%dim; len(dst) > 0; row, column = row+1, 0 {
		counter, n := kernel.Mix64(uint64(row)^z.key)+uint64(column/4)*golden, min(len(dst), dim-column)
		done := 0
		if column%4 != 0 {
			var four [4]T
			z.run(four[:], counter)
			done, counter = copy(dst[:n], four[column%4:]), counter+golden
		}
		z.run(dst[done:n], counter)
		dst = dst[n:]
	}
}

// golden is what a row's counter goes up by for every four values.
const golden = 0x9e3779b97f4a7c15

func (z *Initializer[T]) run(dst []T, counter uint64) {
	if !z.random {
		for i := range dst {
			dst[i] = z.coarse[0]
		}
		return
	}
	for ; len(dst) >= 4; dst = dst[4:] {
		counter += golden
		h := kernel.Mix64(counter)
		dst[0], dst[1], dst[2], dst[3] = z.pick(h), z.pick(h>>16), z.pick(h>>32), z.pick(h>>48)
	}
	for i := range dst {
		dst[i] = z.pick(kernel.Mix64(counter+golden) >> (16 * i))
	}
}

func (z *Initializer[T]) pick(h uint64) T { return z.coarse[uint8(h)] + z.fine[uint8(h>>8)] }

// normalQuantiles returns the middles of 256 equally likely slices of the
// normal distribution, stretched to a variance of exactly 1.
var normalQuantiles = sync.OnceValue(func() *[256]float64 {
	var q [256]float64
	var x, squares float64
	for i := range 128 {
		// Newton's method on Φ(x) - ½ = φ(x)·(x + x³/3 + x⁵/(3·5) + ...).
		for range 8 {
			xx := float64(x * x)
			series, term := 0.0, x
			for k := 3.0; k < 100; k += 2 {
				series += term
				term = float64(term*xx) / k
			}
			density := kernel.Exp64(float64(-xx/2)) / (math.Sqrt2 * math.SqrtPi)
			x += float64((float64(i)+0.5)/256)/density - series
		}
		q[128+i], q[127-i] = x, -x
		squares += float64(x * x)
	}
	for i := range q {
		q[i] /= math.Sqrt(squares / 128)
	}
	return &q
})
