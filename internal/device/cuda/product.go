package cuda

import (
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A tiling is one way to cut a product's result into the tiles that blocks
// compute. Large tiles do more with each value that they load, and small ones
// keep more of the GPU busy. All give the same bits.
type tiling struct {
	name                string
	rows, cols, threads int
	cost                int // of one tile, against the others'

	matMul, matMulTransposed, laneProducts uintptr
}

// tilings lists those of product.cuh.
var tilings = []tiling{
	{name: "Large", rows: 128, cols: 64, threads: 128, cost: 90},
	{name: "Medium", rows: 64, cols: 64, threads: 128, cost: 50},
	{name: "Small", rows: 16, cols: 16, threads: 128, cost: 10},
}

func (t *tiling) tiles(m device.Matrix) int { return ceilDiv(m.Rows, t.rows) * ceilDiv(m.Cols, t.cols) }

// fastest returns the tiling that leaves the busiest multiprocessor the least
// to do, for that many results of the size of m.
func (g *gpu) fastest(m device.Matrix, results int) *tiling {
	load := func(t *tiling) int { return ceilDiv(results*t.tiles(m), g.multiprocessors) * t.cost }
	best := &g.tilings[0]
	for i := range g.tilings {
		if t := &g.tilings[i]; load(t) < load(best) {
			best = t
		}
	}
	return best
}

// MatMul implements device.Device.
func (d *Device) MatMul(dst device.Matrix, p device.Product) {
	t := d.fastest(dst, 1)
	matMul := t.matMul
	if p.TransposeB {
		matMul = t.matMulTransposed
	}
	launch(d.thread, matMul, dim3{t.tiles(dst), 1, 1}, dim3{t.threads, 1, 1}, struct {
		dst, a, b  view
		bias       uintptr
		activation kernel.Activation
		accumulate int32
	}{viewOf(dst), viewOf(p.A), viewOf(p.B), viewOf(p.Bias).data, p.Activation, cBool(p.Accumulate)})
}

// A term is a device.Term as the kernels take it.
type term struct {
	x, dy view
	lanes uintptr
}

// mostShares bounds the values that lanes hold while they wait to be added.
var mostShares = 1 << 26

// SumProducts implements device.Device. The result is small and the sums are
// long, so each lane gets blocks of its own, and a second kernel adds the lanes.
func (d *Device) SumProducts(dst device.Matrix, terms []device.Term) {
	lanes := len(terms[0].Lanes) - 1
	onGPU, height := d.sendTerms(terms), dst.Rows
	if lanes > 1 {
		height = min(height, max(1, mostShares/(lanes*dst.Cols)))
		if n := lanes * height * dst.Cols; d.shares.Cols < n {
			d.shares = d.New(1, n)
		}
	}
	for first := 0; first < dst.Rows; first += height {
		band := dst.Band(first, min(height, dst.Rows-first))
		shares := viewOf(band)
		if lanes > 1 {
			shares.data, shares.stride = viewOf(d.shares).data, int64(dst.Cols)
		}
		t := d.fastest(band, lanes)
		grid := dim3{t.tiles(band), min(lanes, tallestGrid), ceilDiv(lanes, tallestGrid)}
		launch(d.thread, t.laneProducts, grid, dim3{t.threads, 1, 1}, struct {
			dst                 view
			terms               uintptr
			termCount, firstRow int32
		}{shares, onGPU, int32(len(terms)), int32(first)})
		if lanes > 1 {
			launchOver(d, d.sumLanes, band, struct {
				dst, shares view
				lanes       int64
			}{viewOf(band), shares, int64(lanes)})
		}
	}
}

// sendTerms returns where the terms will be on the GPU.
func (d *Device) sendTerms(terms []device.Term) uintptr {
	// The table of terms comes first, but is filled last.
	table := len(terms) * int(unsafe.Sizeof(term{}))
	p := d.newParcel(table + 4 + 4*len(terms)*len(terms[0].Lanes))
	p.used = table
	one := pack(&p, []float32{1})
	for i, t := range terms {
		x := view{data: one, rows: int32(t.DY.Rows), cols: 1}
		if !t.X.Absent() {
			x = viewOf(t.X)
		}
		recast[term](p.host[:table])[i] = term{x, viewOf(t.DY), pack(&p, t.Lanes)}
	}
	d.send(&p)
	return p.onGPU
}
