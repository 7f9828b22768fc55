package kernel

import "math"

// FMA returns a·b + c, rounded once.
func FMA(a, b, c float32) float32 {
	p := float64(float64(a) * float64(b)) // exact: 48 bits
	s := p + float64(c)
	// Narrowing s rounds a second time. That goes wrong only if s sits exactly
	// between two float32s, or among the subnormals, where the halfway points
	// are elsewhere. There, make an inexact s odd, which no halfway point is.
	const halfway, dropped, smallest = 1 << 28, 1<<29 - 1, 0x1p-126
	bits := math.Float64bits(s)
	if bits&dropped != halfway && math.Abs(s) >= smallest {
		return float32(s)
	}
	t := s - p
	lost := (p - (s - t)) + (float64(c) - t)
	if bits&1 == 0 && math.Abs(lost) > 0 {
		if (lost > 0) == (s > 0) {
			bits++
		} else {
			bits--
		}
	}
	return float32(math.Float64frombits(bits))
}

// Sqrt returns the correctly rounded square root.
func Sqrt[F Float](x F) F { return F(math.Sqrt(float64(x))) }

// Mix64 scrambles x. It is a bijection, and the source of all randomness that
// reaches a model, so its values never change.
func Mix64(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// ln 2 in two parts; the first ends in zeros, so its small multiples are exact.
const (
	ln2High64 = 0x1.62e42feep-1
	ln2Low64  = math.Ln2 - ln2High64
)

// Exp64 returns e^x. Like the other functions here, and unlike package math's,
// it gives the same bits on every machine.
func Exp64(x float64) float64 {
	switch {
	case math.IsNaN(x):
		return x
	case x > 710:
		return math.Inf(1)
	case x < -746:
		return 0
	}
	k := math.RoundToEven(x * math.Log2E)
	r := x - float64(k*ln2High64) - float64(k*ln2Low64)
	sum := 1.0
	for n := 14.0; n > 0; n-- {
		sum = 1 + float64(sum*r)/n
	}
	return math.Ldexp(sum, int(k))
}

// Log64 returns the natural logarithm.
func Log64(x float64) float64 {
	switch {
	case x == 0:
		return math.Inf(-1)
	case x < 0:
		return math.NaN()
	case !(x <= math.MaxFloat64):
		return x
	}
	m, e := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, e = float64(2*m), e-1
	}
	// ln m = 2·atanh s = 2·(s + s³/3 + s⁵/5 + ...)
	s := (m - 1) / (m + 1)
	z := float64(s * s)
	sum := 0.0
	for _, c := range [...]float64{2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2} {
		sum = c + float64(sum*z)
	}
	k := float64(e)
	return float64(k*ln2High64) + (float64(sum*s) + float64(k*ln2Low64))
}

// Pow64 returns x^y for x >= 0.
func Pow64(x, y float64) float64 {
	if y == 0 {
		return 1
	}
	return Exp64(float64(y * Log64(x)))
}

// Cos64 returns the cosine of an angle of a few turns at most.
func Cos64(x float64) float64 {
	halfTurns := math.RoundToEven(x / math.Pi)
	r := x - float64(halfTurns*math.Pi)
	z := float64(r * r)
	sum := 1.0
	for n := 24.0; n > 0; n -= 2 {
		sum = 1 - float64(sum*z)/float64(n*(n-1))
	}
	if int64(halfTurns)&1 != 0 {
		return -sum
	}
	return sum
}
