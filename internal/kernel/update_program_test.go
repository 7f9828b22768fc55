package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

var (
	nan, inf   = float32(math.NaN()), float32(math.Inf(1))
	edgeValues = []float32{
		0, withSignOf[float32](0, -1), 1, -1, 0.5, -2.5, 1e-45, -1e-45, 0x1p-126, 87.5, -87.5, 88.5, -200,
		math.MaxFloat32, -math.MaxFloat32, inf, -inf, nan,
	}
)

func sameOrBothNaN(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

func TestEveryOperationMatchesCompute(t *testing.T) {
	defer func(isa ISA) { active = isa }(active)
	r := rand.New(rand.NewPCG(1, 1))
	a, b := awkwardValues(r, 200), awkwardValues(r, 200)
	for _, x := range edgeValues {
		a, b = append(a, slices.Repeat([]float32{x}, len(edgeValues))...), append(b, edgeValues...)
	}
	for op := range OpTanh + 1 {
		if op == OpStore || op == OpCommit {
			continue // every program here has them
		}
		for _, kind := range []OperandKind{Scalar, Array, Temp} {
			var p Program
			p.Emit(OpLoad, Operand{Array, 2})
			p.Emit(OpStore, Operand{Temp, 2})
			p.Emit(OpLoad, Operand{Array, 1})
			p.Emit(op, Operand{kind, 2})
			p.Emit(OpCommit, Operand{Array, 0})
			for _, active = range Supported() {
				for n := 0; n <= len(a); n += 1 + n/150*30 {
					a, b, scalar := a[len(a)-n:], b[len(b)-n:], edgeValues[n%len(edgeValues)]
					got, wantFinite := slices.Repeat([]float32{7}, n+1), true
					finite := Run(&p, n, [][]float32{got, a, b}, []float32{2: scalar}, make([]float32, p.TempValues()))
					for i, y := range b {
						if kind == Scalar {
							y = scalar
						}
						want := Compute(op, a[i], y)
						if wantFinite = wantFinite && want-want == 0; !sameOrBothNaN(got[i], want) {
							t.Fatalf("%s, length %d: operation %d on %v and %v gave %v, want %v", active, n, op, a[i], y, got[i], want)
						}
					}
					if finite != wantFinite || got[n] != 7 {
						t.Fatalf("%s, length %d, operation %d: finite is %v, and %v lies past the end", active, n, op, finite, got[n])
					}
				}
			}
		}
	}
}

func TestScaledInstructionsRoundTheirProducts(t *testing.T) {
	var p Program
	p.EmitScaled(OpLoad, Operand{Array, 0}, Operand{Scalar, 1})
	p.Emit(OpStore, Operand{Temp, 0})
	p.EmitScaled(OpAdd, Operand{Array, 1}, Operand{Scalar, 0})
	p.EmitScaled(OpAdd, Operand{Temp, 0}, Operand{Scalar, 2})
	p.Emit(OpCommit, Operand{Array, 2})
	for n := range 2*tileValues + 1 {
		wantTwinBits(t, n, func(x [5][]float32) {
			Run(&p, n, x[:], []float32{0.1, 0.9, -0.3}, make([]float32, p.TempValues()))
			for i, got := range x[2] {
				if first := float32(x[0][i] * 0.9); got != first+float32(x[1][i]*0.1)+float32(first*-0.3) {
					t.Fatalf("%s, length %d: got %v at %d", active, n, got, i)
				}
			}
		})
	}
}

func TestCommitFindsAFaultAnywhere(t *testing.T) {
	defer func(isa ISA) { active = isa }(active)
	var p Program
	p.Emit(OpLoad, Operand{Array, 0})
	p.Emit(OpCommit, Operand{Array, 0})
	for _, active = range Supported() {
		for at := range 2*tileValues + 27 {
			for _, odd := range []float32{inf, -inf, nan, -math.MaxFloat32} {
				x := slices.Repeat([]float32{math.MaxFloat32}, 2*tileValues+27)
				if x[at] = odd; Run(&p, len(x), [][]float32{x}, nil, nil) != (odd == -math.MaxFloat32) {
					t.Fatalf("%s: wrong about %v at %d", active, odd, at)
				}
			}
		}
	}
}

// A saved model has +0 for -0, and must go on as if it had not been saved.
func TestNoOperationTellsTheZerosApart(t *testing.T) {
	for op := range OpTanh + 1 {
		for _, x := range edgeValues {
			zero, minus := edgeValues[0], edgeValues[1]
			if !sameOrBothNaN(Compute(op, x, zero)+0, Compute(op, x, minus)+0) || !sameOrBothNaN(Compute(op, zero, x)+0, Compute(op, minus, x)+0) {
				t.Errorf("operation %d does, beside %v", op, x)
			}
		}
	}
}

func TestFunctionsOfProgramsAgreeWithPackageMath(t *testing.T) {
	r, xs := rand.New(rand.NewPCG(2, 2)), slices.Clone(edgeValues)
	for range 20000 {
		xs = append(xs, math.Float32frombits(r.Uint32()), float32(r.NormFloat64()), float32(30*r.NormFloat64()))
	}
	for op, f := range map[Op]func(float64) float64{OpExp: math.Exp, OpLog: math.Log, OpTanh: math.Tanh, OpFloor: math.Floor} {
		for _, x := range xs {
			want := f(float64(x))
			near := func(got, tolerance float64) bool {
				return got == want || math.Abs(got-want) <= tolerance*math.Abs(want)+1e-320 || math.IsNaN(got) && math.IsNaN(want)
			}
			if got := Compute(op, float64(x), 0); !near(got, 1e-14) && !(op == OpExp && x > 709) { // where math.Exp gives up early
				t.Fatalf("operation %d on %v gave %v in float64, want %v", op, x, got, want)
			}
			if op == OpExp && (x < -87 || x > 88) {
				want = math.Exp(float64(x) * math.Inf(1))
			}
			if got := Compute(op, x, 0); !near(float64(got), 4e-7) {
				t.Fatalf("operation %d on %v gave %v, want %v", op, x, got, want)
			}
		}
	}
}
