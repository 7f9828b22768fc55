//go:build linux && !nocuda

package cuda

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A trial is random work on one device. With the same seed, another device gets the same.
type trial struct {
	*rand.Rand
	device.Device
	value    func() float32
	matrices []device.Matrix
}

var oddValues = []float32{
	0, float32(math.Copysign(0, -1)), 1, -1, 1e-45, -1e-40, 1e-20, -1e-20, 0.41421, 87.5, -88.5, 3e38, -3e38,
	float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN()),
}

func play(t *testing.T, d device.Device, seed uint64, work func(*trial)) [][]float32 {
	t.Helper()
	r := &trial{Rand: rand.New(rand.NewPCG(seed, 0)), Device: d}
	// Most trials have plain numbers, in which no NaN can hide an error. The
	// tiny ones have products that are subnormal or zeros of either sign.
	normal := func() float32 { return float32(r.NormFloat64()) }
	r.value = [...]func() float32{
		normal, normal,
		func() float32 { return normal() * 30 },
		func() float32 { return normal() * 1e-21 },
		func() float32 { return normal() * 1e-24 },
		func() float32 { return pick(r, normal(), normal(), normal(), pick(r, oddValues...)) },
	}[seed%6]
	d.Reset()
	work(r)
	var results [][]float32
	for _, m := range r.matrices {
		results = append(results, d.Download(m))
	}
	must(t, d.Wait())
	return results
}

// sameAsCPU requires that every matrix ends with the CPU's bits, in its margins
// too. Which NaN a processor makes is its own affair.
func sameAsCPU(t *testing.T, trials uint64, adjust func(*Device), work func(*trial)) {
	t.Helper()
	if testing.Short() {
		trials = min(trials, 12)
	}
	for seed := range trials {
		// A new device's buffers have no room to spare, so no stray access goes unseen.
		d := openForTest(t)
		if adjust != nil {
			adjust(d)
		}
		got := play(t, d, seed, work)
		for n, want := range play(t, cpu.New(2), seed, work) {
			for i, w := range want {
				if g := got[n][i]; math.Float32bits(g) != math.Float32bits(w) && (!math.IsNaN(float64(g)) || !math.IsNaN(float64(w))) {
					t.Fatalf("seed %d: value %d of matrix %d is %x, but %x on the CPU", seed, i, n, g, w)
				}
			}
		}
		must(t, d.Close())
	}
}

func pick[T any](r *trial, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r *trial) flip() bool { return r.IntN(2) == 0 }

// size favours one and multiples of four, for which kernels take other paths.
func (r *trial) size(most int) int {
	n := 1 + r.IntN(most)
	return pick(r, 1, n, n, n, (n+3)&^3, (n+3)&^3, (n+3)&^3, (n+15)&^15)
}

func (r *trial) filled(rows, cols int, value func(i int) float32) device.Matrix {
	m := r.New(rows, cols)
	r.Upload(m, func(host []float32) {
		for i := range host {
			host[i] = value(i)
		}
	})
	r.matrices = append(r.matrices, m)
	return m
}

// matrix returns random values, often as a window on a larger matrix.
func (r *trial) matrix(rows, cols int) device.Matrix {
	top, left, right := pick(r, 0, 0, 1), pick(r, 0, 0, 0, 0, 1, 4), pick(r, 0, 0, 0, 0, 3, 4)
	return r.filled(top+rows, left+cols+right, func(int) float32 { return r.value() }).Band(top, rows).Columns(left, cols)
}

func (r *trial) activation() kernel.Activation {
	return pick(r, kernel.Identity, kernel.ReLU, kernel.Sigmoid, kernel.Tanh)
}

// cuts returns the offsets of n runs that share total items, some of them none.
func (r *trial) cuts(n, total int) []int32 {
	cuts := []int32{0, int32(total)}
	for range n - 1 {
		cuts = append(cuts, int32(r.IntN(total+1)))
	}
	slices.Sort(cuts)
	return cuts
}

func TestMap(t *testing.T) {
	sameAsCPU(t, 60, nil, func(r *trial) {
		for op := range device.Derive + 1 {
			rows, cols := r.size(40)-r.IntN(2), r.size(300)
			dst := r.matrix(rows, cols)
			e := device.Expr{Op: op, A: pick(r, dst, r.matrix(rows, cols)), Number: r.value(), Activation: r.activation(), Accumulate: r.flip()}
			switch op {
			case device.Add, device.Mul:
				e.B = pick(r, dst, r.matrix(rows, cols), r.matrix(1, cols), r.matrix(rows, 1))
			case device.Divide, device.Derive:
				e.B = pick(r, dst, r.matrix(rows, cols))
			}
			r.Map(dst, e)
		}
	})
}

func TestFunctionsOverAllMagnitudes(t *testing.T) {
	const n = 1 << 16
	sameAsCPU(t, 2, nil, func(r *trial) {
		x := r.filled(n, 1, func(i int) float32 { return math.Float32frombits(uint32(i)<<16 | r.Uint32()>>16) })
		r.Map(r.matrix(n, 1), device.Expr{Op: device.InvSqrt, A: x})
		r.Map(r.matrix(n, 1), device.Expr{Op: device.Exp, A: x})
		r.Map(r.matrix(n, 1), device.Expr{Op: device.Activate, A: x, Activation: kernel.Sigmoid})
		r.Map(r.matrix(n, 1), device.Expr{Op: device.Activate, A: x, Activation: kernel.Tanh})
		r.Loss(device.Logistic, r.matrix(n, 1), r.matrix(n, 1), x, r.matrix(n, 2))
	})
}

func TestDot(t *testing.T) {
	sameAsCPU(t, 60, nil, func(r *trial) {
		rows, cols := r.size(40)-r.IntN(2), r.size(200)
		r.Dot(r.matrix(rows, 1), r.matrix(rows, cols), r.matrix(pick(r, 1, rows), cols))
	})
}

func TestDropMask(t *testing.T) {
	sameAsCPU(t, 20, nil, func(r *trial) {
		keys := make([]uint32, r.size(40)-r.IntN(2))
		for i := range keys {
			keys[i] = r.Uint32()
		}
		r.DropMask(r.matrix(len(keys), r.size(200)), keys, r.Uint32(), r.value())
	})
}

func TestLoss(t *testing.T) {
	sameAsCPU(t, 30, nil, func(r *trial) {
		for kind, cols := range [...]int{device.Logistic: 1, device.Softmax: 1 + r.size(30), device.Squared: 1} {
			rows := r.size(300)
			targets := r.filled(rows, 2, func(i int) float32 { return [...]float32{float32(r.IntN(max(2, cols))), r.value()}[i%2] })
			r.Loss(device.Loss(kind), r.matrix(rows, 1), r.matrix(rows, cols), r.matrix(rows, cols), targets)
		}
	})
}

func TestPairwiseLoss(t *testing.T) {
	sameAsCPU(t, 30, nil, func(r *trial) {
		rows := r.size(100)
		var targets []float32
		cuts := r.cuts(r.size(10), rows)
		for g, end := range cuts[1:] {
			for i := cuts[g]; i < end; i++ {
				targets = append(targets, float32(r.IntN(3)), r.value(), r.value(), float32(i-cuts[g]), float32(end-i))
			}
		}
		r.Loss(device.Pairwise, r.matrix(rows, 1), r.matrix(rows, 1), r.matrix(rows, 1), r.Borrow(targets, rows, 5))
	})
}

func TestBorrow(t *testing.T) {
	sameAsCPU(t, 12, nil, func(r *trial) {
		rows, cols := r.size(40)-r.IntN(2), r.size(40)
		host := make([]float32, rows*cols)
		for i := range host {
			host[i] = r.value()
		}
		borrowed := r.Borrow(host, rows, cols)
		r.Map(r.matrix(rows, cols), device.Expr{Op: device.Add, A: borrowed, B: r.matrix(rows, cols)})
		r.matrices = append(r.matrices, borrowed)
	})
}

func TestGates(t *testing.T) {
	sameAsCPU(t, 36, nil, func(r *trial) {
		rows, units := r.size(20)-r.IntN(2), r.size(70)
		state, x, h := r.matrix(rows, units), r.matrix(rows, 3*units), r.matrix(rows, 3*units)
		if r.Gates(r.matrix(rows, units), state, x, h); r.flip() {
			r.GatesGrad(r.matrix(rows, units), r.matrix(rows, units), state, x, h)
		}
	})
}

func TestMax(t *testing.T) {
	sameAsCPU(t, 60, nil, func(r *trial) {
		rows, cols, picks := r.size(12)-r.IntN(2), r.size(70), pick(r, 0, 10, 60)
		p := kernel.Picks{Offsets: r.cuts(max(rows, 1), picks)}
		if r.flip() {
			for _, row := range r.Perm(picks) {
				p.Rows = append(p.Rows, int32(row))
			}
		}
		tied := r.filled(picks, cols, func(int) float32 { return pick(r, oddValues[:4]...) })
		winners := r.matrix(rows, cols)
		r.Max(r.matrix(rows, cols), winners, pick(r, tied, r.matrix(picks, cols)), p)
		r.MaxGrad(r.matrix(picks, cols), r.matrix(rows, cols), winners)
	})
}

func TestGather(t *testing.T) {
	sameAsCPU(t, 200, nil, func(r *trial) {
		var p kernel.Picks
		rows, cols := r.size(12), r.size(40)
		picks := rows
		if r.IntN(4) > 0 {
			picks = pick(r, 0, 20, 300, 3000)
			p.Offsets = r.cuts(rows, picks)
		}
		src, hasRows, hasWeights := r.matrix(picks+1, cols), r.flip(), r.flip()
		hasLanes, lanes := r.IntN(4) > 0, pick(r, 1, 2, 8, 64, 128, 1000, 1<<16)
		firstLane := r.IntN(1<<16 - lanes + 1)
		for range picks {
			if hasRows {
				p.Rows = append(p.Rows, int32(r.IntN(src.Rows)))
			}
			if hasWeights {
				p.Weights = append(p.Weights, r.value())
			}
			if hasLanes {
				p.Lanes = append(p.Lanes, uint16(firstLane+r.IntN(lanes)))
			}
		}
		for i := 1; hasLanes && i < len(p.Offsets); i++ {
			slices.Sort(p.Lanes[p.Offsets[i-1]:p.Offsets[i]])
		}
		r.Gather(r.matrix(rows, cols), src, p, pick(r, 1, r.value()), r.flip())
	})
}

// forEachTiling compares products in each tiling, whichever would be fastest.
func forEachTiling(t *testing.T, trials uint64, work func(*trial)) {
	for i, tiling := range tilings {
		t.Run(tiling.name, func(t *testing.T) {
			sameAsCPU(t, trials, func(d *Device) {
				only := *d.gpu
				only.tilings, d.gpu = only.tilings[i:i+1], &only
			}, work)
		})
	}
}

func TestMatMul(t *testing.T) {
	forEachTiling(t, 90, func(r *trial) {
		m, n, k := r.size(200)-r.IntN(2), r.size(200), r.size(200)-r.IntN(2)
		p := device.Product{A: r.matrix(m, k), B: r.matrix(k, n), Activation: r.activation(), Accumulate: r.flip()}
		if p.TransposeB = r.flip(); p.TransposeB {
			p.B = r.matrix(n, k)
		}
		if r.flip() {
			p.Bias = r.matrix(1, n)
		}
		if p.Steady = r.flip(); p.Steady {
			r.MatMul(r.matrix(m, n), p)
		}
		r.MatMul(r.matrix(m, n), p)
	})
}

func sumProducts(r *trial, rows, cols, lanes int) {
	terms := make([]device.Term, 1+r.IntN(3))
	for i := range terms {
		k := r.size(200) - r.IntN(2)
		terms[i] = device.Term{X: r.matrix(k, rows), DY: r.matrix(k, cols), Lanes: r.cuts(lanes, k)}
		if rows == 1 && r.flip() {
			terms[i].X = device.Matrix{}
		}
	}
	r.SumProducts(r.matrix(rows, cols), terms)
}

func TestSumProducts(t *testing.T) {
	forEachTiling(t, 48, func(r *trial) { sumProducts(r, r.size(150), r.size(150), pick(r, 1, 2, 4, 8, 32)) })
}

func TestSumProductsOfTheMostLanes(t *testing.T) {
	sameAsCPU(t, 1, nil, func(r *trial) {
		const lanes = 1 << 16
		r.SumProducts(r.matrix(1, 3), []device.Term{{DY: r.matrix(500, 3), Lanes: r.cuts(lanes, 500)}})
	})
}

func TestSumProductsInBandsSharingScratchMemory(t *testing.T) {
	defer func(n int) { mostShares = n }(mostShares)
	mostShares = 1000
	sameAsCPU(t, 12, nil, func(r *trial) {
		for range 3 {
			sumProducts(r, r.size(40), r.size(40), pick(r, 2, 16, 64))
		}
	})
}
