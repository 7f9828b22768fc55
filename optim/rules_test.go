package optim_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// A fixture is a series of gradients, and where PyTorch ends up after them.
type fixture struct {
	Dim    int
	Start  []float32
	Grads  [][]float32
	Others map[string][]float64 // by the name of a rule that is not built in, at a rate of 0.05
	Cases  []struct {
		Config           json.RawMessage
		Float32, Float64 []float64
	}
}

func readFixture(t *testing.T) (f fixture) {
	text, err := os.ReadFile("testdata/pytorch.json")
	if err == nil {
		err = json.Unmarshal(text, &f)
	}
	if err != nil || len(f.Cases) == 0 {
		t.Fatalf("read %d cases: %v", len(f.Cases), err)
	}
	return f
}

// Values are near 1, and take 24 steps. A single rounding to float32 would be
// far outside the second tolerance.
const tolerance32, tolerance64 = 1e-5, 1e-12

// wantClose holds both types of float to one exact result.
func (f fixture) wantClose(t *testing.T, config optim.Config, want []float64) {
	t.Helper()
	wantCloseIn[float32](t, f, config, want, tolerance32)
	wantCloseIn[float64](t, f, config, want, tolerance64)
}

// stepped pushes the fixture's gradients to a tensor, and returns its values.
func stepped[F float32 | float64](t *testing.T, f fixture, config optim.Config) []F {
	t.Helper()
	c, err := gradmesh.Open(t.Context(), "", gradmesh.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	spec := gradmesh.TensorSpecOf[F]{Shape: []int{len(f.Start) / f.Dim, f.Dim}, Values: convert[F](f.Start), Optimizer: config}
	w, err := gradmesh.DeclareTensor(t.Context(), c, "w", spec)
	if err != nil {
		t.Fatal(err)
	}
	for _, grad := range f.Grads {
		if err := w.Push(t.Context(), convert[F](grad)); err != nil {
			t.Fatal(err)
		}
	}
	got := make([]F, len(f.Start))
	if err := w.Pull(t.Context(), got); err != nil {
		t.Fatal(err)
	}
	return got
}

func wantCloseIn[F float32 | float64](t *testing.T, f fixture, config optim.Config, want []float64, tolerance float64) {
	t.Helper()
	got := stepped[F](t, f, config)
	for i := range got {
		if !(math.Abs(float64(got[i])-want[i]) <= tolerance) {
			t.Fatalf("value %d is %T %v, want %v", i, got[i], got[i], want[i])
		}
	}
}

func convert[F float32 | float64](x []float32) (y []F) {
	for _, v := range x {
		y = append(y, F(v))
	}
	return y
}

func TestRulesAgreeWithPyTorch(t *testing.T) {
	f := readFixture(t)
	for _, c := range f.Cases {
		t.Run(string(c.Config), func(t *testing.T) {
			var config optim.Config
			if err := json.Unmarshal(c.Config, &config); err != nil {
				t.Fatal(err)
			}
			wantCloseIn[float32](t, f, config, c.Float32, tolerance32)
			wantCloseIn[float64](t, f, config, c.Float64, tolerance64)
		})
	}
}

// The reference is FTRL-Proximal with a rate for each coordinate, in float64.
func TestFTRLFollowsItsFormula(t *testing.T) {
	const alpha, beta, l1, l2 = 0.3, 0.7, 4, 0.2
	f := readFixture(t)
	w := convert[float64](f.Start)
	z, n := make([]float64, len(w)), make([]float64, len(w))
	for _, grad := range f.Grads {
		for i := range grad {
			g := float64(grad[i])
			if g == 0 {
				continue
			}
			sigma := (math.Sqrt(n[i]+g*g) - math.Sqrt(n[i])) / alpha
			z[i] += g - sigma*w[i]
			n[i] += g * g
			if w[i] = 0; math.Abs(z[i]) > l1 {
				w[i] = -(z[i] - math.Copysign(l1, z[i])) / ((beta+math.Sqrt(n[i]))/alpha + l2)
			}
		}
	}
	if !slices.Contains(w, 0) || slices.Min(w) == slices.Max(w) {
		t.Fatalf("%v should have values on both sides of the threshold", w)
	}
	f.wantClose(t, optim.Config{Rule: optim.FTRL, LR: new(alpha), Beta: new(beta), L1: l1, L2: l2}, w)
	f.wantClose(t, optim.New(optim.FTRL, 0), convert[float64](f.Start))
}

func TestRowwiseAdagradFollowsItsFormula(t *testing.T) {
	const rate, initial, eps = 0.3, 0.2, 0.01
	f := readFixture(t)
	w := convert[float64](f.Start)
	sum := slices.Repeat([]float64{initial}, len(w)/f.Dim)
	for _, grad := range f.Grads {
		for i, g := range grad {
			sum[i/f.Dim] += float64(g) * float64(g) / float64(f.Dim)
		}
		for i, g := range grad {
			w[i] -= rate * float64(g) / (math.Sqrt(sum[i/f.Dim]) + eps)
		}
	}
	f.wantClose(t, optim.Config{Rule: optim.RowwiseAdagrad, LR: new(rate), InitialAccumulatorValue: new(initial), Eps: new(eps)}, w)
}

func TestFrozenChangesNothing(t *testing.T) {
	f := readFixture(t)
	f.wantClose(t, optim.Config{Frozen: true}, convert[float64](f.Start))
	f.wantClose(t, optim.Config{Rule: optim.Adam, Decay: 0.5, Frozen: true}, convert[float64](f.Start))
}

func TestClippingSurvivesSquaresThatOverflow(t *testing.T) {
	f := fixture{Dim: 2, Start: []float32{0, 0}, Grads: [][]float32{{0x3p100, -0x4p100}}}
	f.wantClose(t, optim.Config{Rule: optim.SGD, LR: new(1.0), ClipRowNorm: 10}, []float64{-6, 8})
}
