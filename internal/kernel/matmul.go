package kernel

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/parallel"
)

// maxTreeDepth bounds the lanes of one sum at 2^16.
const maxTreeDepth = 16

// A workspace is one thread's scratch memory for matrix products.
type workspace struct {
	// stack[l] holds the sum of 2^l lanes while it waits for its sibling. An
	// odd row reads one row past the last level.
	stack       [maxTreeDepth*tileSize + blockCols]float32
	edge, chain [tileSize]float32
	odd         [2 * blockCols]float32
	bias        [blockCols]float32
	panels      []float32
	*family
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// Aligned returns n zeros that start on a cache line.
func Aligned(n int) []float32 {
	const line = 16
	s := make([]float32, n+line)
	skip := int(-uintptr(unsafe.Pointer(&s[0])) / 4 % line)
	return s[skip : skip+n : skip+n]
}

// A part is the rows and the block of columns of a result that one thread computes.
type part struct{ i0, i1, j0, j1 int }

// eachPart cuts a product with k terms in each sum into parts, and runs them
// with room to pack panelRows rows.
func eachPart(threads int, c *Matrix, k, panelRows int, run func(*workspace, part)) {
	const worthAThread, fewestRows, partsPerThread = 1 << 20, 16 * tileRows, 4
	threads = min(threads, 1+c.Rows*c.Cols*k/worthAThread)
	blocks, height := ceilDiv(c.Cols, blockCols), max(1, c.Rows)
	if threads > 1 {
		height = ceilDiv(c.Rows, ceilDiv(partsPerThread*threads, blocks))
		height = max(fewestRows, ceilDiv(height, tileRows)*tileRows)
	}
	rows, cols, bands := c.Rows, c.Cols, ceilDiv(c.Rows, height)
	parallel.For(threads, blocks*bands, func(n int) {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		w.family = activeFamily()
		if len(w.panels) < panelRows*blockCols {
			w.panels = Aligned(panelRows * blockCols)
		}
		i, j := n%bands*height, n/bands*blockCols
		run(w, part{i, min(i+height, rows), j, min(j+blockCols, cols)})
	})
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// A Finish says what a matrix product does besides multiplying.
type Finish struct {
	Accumulate bool      // the sums start from c, not from zero
	Bias       []float32 // added to each row once its sums are complete; may be nil
	Activation Activation
}

// MatMul sets c = f(a·b + bias). Each element is one chain of fused
// multiply-adds in k order, whatever the threads and the instruction set.
func MatMul(threads int, c, a, b Matrix, f Finish) {
	c.checkRows()
	a.check(c.Rows, a.Cols)
	b.check(a.Cols, c.Cols)
	if f.Bias != nil {
		f.Bias = f.Bias[:c.Cols:len(f.Bias)]
	}
	// A chain may rest in c between stretches of k, since that rounds nothing.
	const longestStretch = 1024
	stretches := max(1, ceilDiv(a.Cols, longestStretch))
	stretch := ceilDiv(a.Cols, stretches)
	eachPart(threads, &c, a.Cols, stretch, func(w *workspace, p part) {
		for s := range stretches {
			k0, last := s*stretch, s == stretches-1
			t := tile{k: min(stretch, a.Cols-k0), aRow: a.RowStep, aCol: a.ColStep, fromRow: c.RowStep, cRow: c.RowStep}
			t.relu = last && f.Activation == ReLU
			for j := p.j0; j < p.j1; j += w.panel {
				w.pack(w.panels[(j-p.j0)*t.k:], &b, k0, t.k, j, min(w.panel, p.j1-j))
			}
			for i := p.i0; i < p.i1; i += tileRows {
				t.rows, t.a = min(tileRows, p.i1-i), a.from(i, k0)
				for j := p.j0; j < p.j1; j += w.panel {
					t.cols = min(w.panel, p.j1-j)
					t.b, t.bRow, t.c = w.panels[(j-p.j0)*t.k:], w.padded(t.cols), c.from(i, j)
					if s > 0 || f.Accumulate {
						t.from = t.c
					}
					if last && f.Bias != nil {
						t.bias = f.Bias[j:]
					}
					w.run(&t, w.stack[:])
				}
				if last && f.Activation > ReLU {
					for r := range t.rows {
						row := c.from(i+r, p.j0)[:p.j1-p.j0]
						f.Activation.Apply(row, row)
					}
				}
			}
		}
	})
}

// A Term is a product whose k runs over the examples of several lanes: lane l
// owns columns Lanes[l] to Lanes[l+1] of A, and those rows of B.
type Term struct {
	A, B  Matrix
	Lanes []int32
}

// SumProducts sets c to the sum of the terms' products, in the order that
// makes it independent of how lanes are dealt out. Within a lane, one chain of
// fused multiply-adds runs through the terms in turn. The lanes, a power of
// two, are then added along a binary tree.
func SumProducts(threads int, c Matrix, terms []Term) {
	c.checkRows()
	lanes, k := len(terms[0].Lanes)-1, 0
	for _, term := range terms {
		term.check(&c, lanes)
		k += term.B.Rows
	}
	eachPart(threads, &c, k, k, func(w *workspace, p part) {
		packed := w.panels
		for j := p.j0; j < p.j1; j += w.panel {
			cols := min(w.panel, p.j1-j)
			for n := range terms {
				b := &terms[n].B
				w.pack(packed, b, 0, b.Rows, j, cols)
				packed = packed[b.Rows*w.padded(cols):]
			}
		}
		for i := p.i0; i < p.i1; i += tileRows {
			for j := p.j0; j < p.j1; j += w.panel {
				t := tile{rows: min(tileRows, p.i1-i), cols: min(w.panel, p.j1-j), c: c.from(i, j), cRow: c.RowStep}
				w.sumLanes(t, terms, i, w.panels[(j-p.j0)*k:])
			}
		}
	})
}

// sumLanes computes one tile of SumProducts. The lane's number is a binary
// counter: each carry is a subtree that this lane completes.
func (w *workspace) sumLanes(result tile, terms []Term, i int, panel []float32) {
	t := result
	t.bRow, t.fromRow = w.padded(t.cols), blockCols
	lanes := len(terms[0].Lanes) - 1
	for lane := range lanes {
		t.from, t.depth, t.c, t.cRow = nil, 0, w.chain[:], blockCols
		packed := panel
		for n := range terms {
			term := &terms[n]
			k0 := int(term.Lanes[lane])
			t.k, t.b = int(term.Lanes[lane+1])-k0, packed[k0*t.bRow:]
			t.a, t.aRow, t.aCol = term.A.from(i, k0), term.A.RowStep, term.A.ColStep
			if n == len(terms)-1 {
				t.depth = bits.TrailingZeros(^uint(lane))
				if t.c = w.stack[t.depth*tileSize:]; lane == lanes-1 {
					t.c, t.cRow = result.c, result.cRow
				}
			}
			w.run(&t, w.stack[:])
			t.from, packed = w.chain[:], packed[term.B.Rows*t.bRow:]
		}
	}
}

func (t *Term) check(c *Matrix, lanes int) {
	t.A.check(c.Rows, t.B.Rows)
	t.B.check(t.B.Rows, c.Cols)
	if len(t.Lanes) != lanes+1 || bits.OnesCount(uint(lanes)) != 1 || lanes > 1<<maxTreeDepth {
		panic("kernel: a sum's terms must have the same lanes, a power of two")
	}
	checkOffsets(t.Lanes, t.B.Rows)
}

// checkOffsets panics unless offsets rise from zero or more to at most limit.
func checkOffsets(offsets []int32, limit int) {
	var last, fell int32
	for _, o := range offsets {
		fell |= o - last
		last = o
	}
	if fell < 0 || int(last) > limit {
		panic("kernel: offsets out of order or out of range")
	}
}
