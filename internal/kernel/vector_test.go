package kernel

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

func onEveryISA(t testing.TB, run func(ISA)) {
	defer func(was ISA) { active = was }(active)
	for _, isa := range Supported() {
		if err := Use(isa); err != nil {
			t.Fatal(err)
		}
		run(isa)
	}
}

// noise returns n normal values, at any alignment.
func noise(r *rand.Rand, n int) []float32 {
	skip := r.IntN(8)
	v := make([]float32, skip+n)[skip:]
	for i := range v {
		v[i] = float32(r.NormFloat64())
	}
	return v
}

func wantBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) || want[i] != want[i] {
			t.Fatalf("%s: element %d is %g, want %g", what, i, got[i], want[i])
		}
	}
}

func TestVectorKernelsMatchTheirTwinsAtEveryLength(t *testing.T) {
	kernels := map[string]func(dst, a, b []float32){
		"Add":       Add,
		"Mul":       Mul,
		"Shift":     func(dst, a, _ []float32) { Shift(dst, a, 0.3) },
		"Scale":     func(dst, a, _ []float32) { Scale(dst, a, 0.3) },
		"AddScaled": func(dst, a, _ []float32) { AddScaled(dst, a, 0.3) },
		"Dot":       func(dst, a, b []float32) { copy(dst, []float32{Dot(a, b)}) },
	}
	for f := Identity; f <= Tanh; f++ {
		kernels[fmt.Sprint("Apply ", f)] = func(dst, a, _ []float32) { f.Apply(dst, a) }
		kernels[fmt.Sprint("Grad ", f)] = f.Grad
	}
	// These leave all of their results in dst, added up.
	kernels["Gates"] = func(dst, a, b []float32) {
		x, h := slices.Concat(a, b, dst), slices.Concat(dst, dst, b)
		Gates(dst, b, x, h)
		addThirds(dst, x)
	}
	kernels["GatesGrad"] = func(dst, a, b []float32) {
		x, h := slices.Concat(b, dst, b), slices.Concat(dst, dst, dst)
		GatesGrad(dst, a, b, x, h)
		addThirds(dst, x)
		addThirds(dst, h)
	}
	kernels["raise"] = func(dst, a, b []float32) {
		marks := slices.Clone(b)
		raise(dst, marks, a, 7)
		raise(dst, marks, a, 9) // ties
		Add(dst, dst, marks)
	}
	kernels["AddRival"] = func(dst, a, b []float32) {
		losses, labels := make([]float32, len(dst)), make([]float32, len(dst))
		for i := range labels {
			labels[i] = float32(int(3 * b[i]))
		}
		AddRival(losses, dst, a, labels, 0, 0, 0.7)
		AddRival(losses, dst, a, labels, -0.4, -1, 1.3)
		Add(dst, dst, losses)
	}
	odd := []float32{0, float32(math.Copysign(0, -1)), 1e-42, -1e-30, 30, -90, 100, -1e30}
	for name, run := range kernels {
		for n := range 100 {
			r := rand.New(rand.NewPCG(uint64(n), 0))
			start, a, b := noise(r, n+1), noise(r, n), noise(r, n)
			if n%2 == 1 {
				copy(a, odd)
			}
			var want []float32
			onEveryISA(t, func(isa ISA) {
				got := slices.Clone(start)
				run(got[:n], a, b)
				if isa == Go {
					want = slices.Concat(got[:n], start[n:])
				}
				wantBits(t, fmt.Sprintf("%s on %s, length %d", name, isa, n), got, want)
			})
		}
	}
}

func addThirds(dst, row []float32) {
	for i, v := range row {
		dst[i%len(dst)] += v
	}
}

func TestActivationsKeepNaN(t *testing.T) {
	onEveryISA(t, func(isa ISA) {
		for f := Identity; f <= Tanh; f++ {
			v := slices.Repeat([]float32{float32(math.NaN())}, 9)
			f.Apply(v, v)
			if slices.ContainsFunc(v, func(x float32) bool { return x == x }) {
				t.Errorf("activation %d on %s gives %v", f, isa, v)
			}
		}
	})
}

func TestFunctionsAgreeWithPackageMath(t *testing.T) {
	single := func(f func(float32) float32) func(float64) float64 {
		return func(x float64) float64 { return float64(f(float32(x))) }
	}
	for _, c := range []struct {
		name           string
		got, want      func(float64) float64
		lo, hi, within float64 // within: a few units in the last place
	}{
		{"Exp", single(Exp), math.Exp, -87, 88, 3e-7},
		{"Log1p", single(Log1p), math.Log1p, 0, 1e6, 4e-7},
		{"Tanh", single(Tanh.At), math.Tanh, -60, 60, 4e-7},
		{"Sigmoid", single(Sigmoid.At), func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, -80, 100, 4e-7},
		{"Exp64", Exp64, math.Exp, -700, 700, 1e-15},
		{"Log64", Log64, math.Log, 0, 1e30, 1e-15},
		{"Pow64", func(x float64) float64 { return Pow64(0.999, x) }, func(x float64) float64 { return math.Pow(0.999, x) }, 0, 1e3, 1e-12},
		{"Cos64", func(x float64) float64 { return 2 + Cos64(x) }, func(x float64) float64 { return 2 + math.Cos(x) }, -10, 10, 2e-15},
	} {
		r := rand.New(rand.NewPCG(1, 2))
		for range 20000 {
			// Scaled down at random, to try every magnitude.
			x := float64(float32(math.Ldexp(c.lo+(c.hi-c.lo)*r.Float64(), -r.IntN(2)*r.IntN(110))))
			if got, want := c.got(x), c.want(x); !(math.Abs(got-want) <= c.within*math.Abs(want)) {
				t.Fatalf("%s(%g) = %g, want %g", c.name, x, got, want)
			}
		}
	}
}

func TestFMARoundsOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	roundedTwice := 0
	for i := range 20000 {
		// (1+e)(1-e) is just under one, so the sum is just short of halfway.
		e := float32(1+r.IntN(60)) * 0x1p-23
		a, b, c := 1+e, (1-e)*0x1p-24*float32(1-2*r.IntN(2)), 1+r.Float32()
		switch i % 3 {
		case 1:
			a, b, c = a*0x1p-70, b*0x1p-56, c*0x1p-130 // among the subnormals
		case 2:
			a, b = float32(r.NormFloat64()), float32(r.NormFloat64())
		}
		exact := new(big.Float).SetPrec(400).Mul(big.NewFloat(float64(a)), big.NewFloat(float64(b)))
		want, _ := exact.Add(exact, big.NewFloat(float64(c))).Float32()
		if got := FMA(a, b, c); got != want {
			t.Fatalf("FMA(%g, %g, %g) = %g, want %g", a, b, c, got, want)
		}
		if float32(math.FMA(float64(a), float64(b), float64(c))) != want {
			roundedTwice++
		}
	}
	if roundedTwice == 0 {
		t.Error("no case told one rounding from two")
	}
}
