package cpu

import (
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Map implements device.Device.
func (d *Device) Map(dst device.Matrix, e device.Expr) {
	out, a, b := view(dst), view(e.A), view(e.B)
	byColumn := !e.B.Absent() && b.Cols < out.Cols
	if b.Rows < out.Rows {
		b.RowStep = 0
	}
	if dst.Contiguous() && e.A.Contiguous() && (e.B.Absent() || b.RowStep == out.Cols && !byColumn) {
		// One long row saves the calls.
		n := out.Rows * out.Cols
		out.Rows, out.Cols, a.Cols, b.Cols = 1, n, n, min(n, len(b.Data))
	}
	// A result to be accumulated waits in a piece small enough to stay in cache.
	var piece [1024]float32
	for i := range out.Rows {
		o, x, y := out.Row(i), a.Row(i), b.Row(i)
		switch {
		case !e.Accumulate:
			apply(o, x, y, byColumn, &e)
		case e.Op == device.Scale:
			kernel.AddScaled(o, x, e.Number)
		case e.Op == device.Mul && byColumn:
			kernel.AddScaled(o, x, y[0])
		default:
			for len(o) > 0 {
				n := min(len(o), len(piece))
				apply(piece[:n], x, y, byColumn, &e)
				kernel.Add(o[:n], o, piece[:n])
				if o, x = o[n:], x[n:]; !byColumn && !e.B.Absent() {
					y = y[n:]
				}
			}
		}
	}
}

func apply(dst, a, b []float32, byColumn bool, e *device.Expr) {
	switch {
	case e.Op == device.Scale:
		kernel.Scale(dst, a, e.Number)
	case e.Op == device.Add && byColumn:
		kernel.Shift(dst, a, b[0])
	case e.Op == device.Add:
		kernel.Add(dst, a, b)
	case e.Op == device.Mul && byColumn:
		kernel.Scale(dst, a, b[0])
	case e.Op == device.Mul:
		kernel.Mul(dst, a, b)
	case e.Op == device.Divide:
		for j := range dst {
			dst[j] = a[j] / b[j]
		}
	case e.Op == device.Exp:
		for j := range dst {
			dst[j] = kernel.Exp(a[j])
		}
	case e.Op == device.InvSqrt:
		for j := range dst {
			dst[j] = 1 / kernel.Sqrt(a[j]+e.Number)
		}
	case e.Op == device.Activate:
		e.Activation.Apply(dst, a)
	case e.Op == device.Derive:
		e.Activation.Grad(dst, a, b)
	}
}
