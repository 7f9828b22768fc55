package param

import (
	"math"
	"slices"
	"testing"
)

func draw(s Spec, rows, dim int) []float32 {
	z, values := NewInitializer[float32](&s), make([]float32, rows*dim)
	for id := range rows {
		z.Row(values[id*dim:][:dim], uint64(id))
	}
	return values
}

func TestFirstValuesHaveTheirDistribution(t *testing.T) {
	for in, cdf := range map[Init]func(float64) float64{
		{Kind: Normal, Mean: 1, Std: 2}:   func(x float64) float64 { return math.Erfc((1-x)/2/math.Sqrt2) / 2 },
		{Kind: Uniform, Low: -1, High: 3}: func(x float64) float64 { return (x + 1) / 4 },
	} {
		values := draw(Spec{Name: "w", Init: in}, 20_000, 7)
		slices.Sort(values)
		for i, v := range values {
			// Kolmogorov and Smirnov's bound at one chance in a thousand.
			n, p := float64(len(values)), cdf(float64(v))
			if !(math.Abs(p-float64(i)/n) < 1.95/math.Sqrt(n)) || p < 0 || p > 1 {
				t.Fatalf("%s: %v has rank %v, want %v", in.Kind, v, float64(i)/n, p)
			}
		}
	}
}

func TestFirstValuesAreUnrelated(t *testing.T) {
	const rows, dim = 10_000, 6
	unit := Init{Kind: Normal, Std: 1}
	base := draw(Spec{Name: "a", Init: unit}, rows+1, dim)
	for what, other := range map[string][]float32{
		"next column": base[1:],
		"next hash":   base[4:],
		"next row":    base[dim:],
		"other name":  draw(Spec{Name: "b", Init: unit}, rows, dim),
		"other seed":  draw(Spec{Name: "a", Seed: 1, Init: unit}, rows, dim),
	} {
		var sum float64
		for i := range rows * dim {
			sum += float64(base[i] * other[i])
		}
		if z := sum / math.Sqrt(rows*dim); !(math.Abs(z) < 4) {
			t.Errorf("%s: correlated by %.1f standard errors", what, z)
		}
	}
}

func TestConstantFillsTheRow(t *testing.T) {
	if got := draw(Spec{Init: Init{Kind: Constant, Value: -2}}, 1, 5); !slices.Equal(got, []float32{-2, -2, -2, -2, -2}) {
		t.Errorf("got %v", got)
	}
}

func TestSpansStartAnywhereInARow(t *testing.T) {
	const rows, dim = 3, 11
	spec := Spec{Name: "w", Init: Init{Kind: Normal, Std: 1}}
	want, z := draw(spec, rows, dim), NewInitializer[float32](&spec)
	for from := range want {
		for to := from; to <= len(want); to++ {
			got := make([]float32, to-from)
			if z.Span(got, from, dim); !slices.Equal(got, want[from:to]) {
				t.Fatalf("values %d to %d are %v, want %v", from, to, got, want[from:to])
			}
		}
	}
}

func TestDoublesStartLikeSinglesButKeepTheirPrecision(t *testing.T) {
	spec, got := Spec{Name: "w", Init: Init{Kind: Uniform, Low: 1, High: 1.7}}, make([]float64, 100)
	NewInitializer[float64](&spec).Row(got, 0)
	for i, single := range draw(spec, 1, len(got)) {
		if !(math.Abs(got[i]-float64(single)) <= 0x1p-22) { // three roundings below 2
			t.Fatalf("value %d is %v as a float64 and %v as a float32", i, got[i], single)
		}
	}
	if NewInitializer[float64](&Spec{Init: Init{Kind: Constant, Value: 0.1}}).Row(got, 0); got[0] != 0.1 {
		t.Errorf("the constant 0.1 became %v", got[0])
	}
}
