package cuda

import (
	"math/bits"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

const (
	blockThreads = 256
	warpThreads  = 32
	tallestGrid  = 1 << 15 // CUDA allows 65,535 in y and in z
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func cBool(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// launchOver launches a kernel that calls eachElement on m.
func launchOver[Args any](d *Device, kernel uintptr, m device.Matrix, args Args) {
	const colsPerThread = 4
	across := min(warpThreads, 1<<bits.Len(uint(max(m.Cols, 1)-1)))
	block := dim3{across, blockThreads / across, 1}
	grid := dim3{ceilDiv(m.Rows, block.y), min(ceilDiv(m.Cols, colsPerThread*across), tallestGrid), 1}
	launch(d.thread, kernel, grid, block, args)
}

// repeated views an operand that may be one row, which then serves for all.
func repeated(m device.Matrix) view {
	if m.Rows == 1 {
		m.Stride = 0
	}
	return viewOf(m)
}

// Map implements device.Device.
func (d *Device) Map(dst device.Matrix, e device.Expr) {
	launchOver(d, d.mapKernel, dst, struct {
		dst, a, b  view
		op         device.Op
		activation kernel.Activation
		number     float32
		accumulate int32
	}{viewOf(dst), viewOf(e.A), repeated(e.B), e.Op, e.Activation, e.Number, cBool(e.Accumulate)})
}

// Dot implements device.Device.
func (d *Device) Dot(dst, a, b device.Matrix) {
	block := dim3{warpThreads, blockThreads / warpThreads, 1}
	launch(d.thread, d.dot, dim3{ceilDiv(dst.Rows, block.y), 1, 1}, block, [...]view{viewOf(dst), viewOf(a), repeated(b)})
}

// DropMask implements device.Device.
func (d *Device) DropMask(dst device.Matrix, keys []uint32, threshold uint32, keep float32) {
	p := d.newParcel(4 * dst.Rows)
	args := struct {
		dst       view
		keys      uintptr
		threshold uint32
		keep      float32
	}{viewOf(dst), pack(&p, keys), threshold, keep}
	d.send(&p)
	launchOver(d, d.dropMask, dst, args)
}

// Loss implements device.Device.
func (d *Device) Loss(kind device.Loss, losses, grad, scores, targets device.Matrix) {
	launchOver(d, d.loss, losses, struct {
		losses, grad, scores, targets view
		kind                          int64
	}{viewOf(losses), viewOf(grad), viewOf(scores), viewOf(targets), int64(kind)})
}

// Gather implements device.Device.
func (d *Device) Gather(dst, src device.Matrix, picks kernel.Picks, scale float32, accumulate bool) {
	const longestShort, stripCols, subtrees = 32, 8, 64
	d.longRows = d.longRows[:0]
	if picks.Offsets != nil && picks.Lanes != nil {
		for i, end := range picks.Offsets[1 : dst.Rows+1] {
			if end-picks.Offsets[i] > longestShort {
				d.longRows = append(d.longRows, int32(i))
			}
		}
	}
	p := d.newParcel(4*(len(picks.Offsets)+len(picks.Rows)+len(picks.Weights)+len(d.longRows)) + 2*len(picks.Lanes))
	args := struct {
		dst, src                                view
		offsets, rows, weights, longRows, lanes uintptr
		scale                                   float32
		accumulate                              int32
		longestShort                            int64
	}{
		viewOf(dst), viewOf(src),
		pack(&p, picks.Offsets), pack(&p, picks.Rows), pack(&p, picks.Weights), pack(&p, d.longRows), pack(&p, picks.Lanes),
		scale, cBool(accumulate), longestShort,
	}
	d.send(&p)
	launchOver(d, d.gather, dst, args)
	grid := dim3{len(d.longRows), min(ceilDiv(dst.Cols, stripCols), tallestGrid), 1}
	launch(d.thread, d.gatherLong, grid, dim3{stripCols, subtrees, 1}, args)
}
