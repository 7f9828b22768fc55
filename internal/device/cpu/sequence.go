package cpu

import (
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Gates implements device.Device.
func (d *Device) Gates(next, state, x, h device.Matrix) {
	after, before, xs, hs := view(next), view(state), view(x), view(h)
	for i := range after.Rows {
		kernel.Gates(after.Row(i), before.Row(i), xs.Row(i), hs.Row(i))
	}
}

// GatesGrad implements device.Device.
func (d *Device) GatesGrad(dstate, dnext, state, x, h device.Matrix) {
	dbefore, dafter, before, xs, hs := view(dstate), view(dnext), view(state), view(x), view(h)
	for i := range before.Rows {
		kernel.GatesGrad(dbefore.Row(i), dafter.Row(i), before.Row(i), xs.Row(i), hs.Row(i))
	}
}

// Max implements device.Device.
func (d *Device) Max(dst, winners, src device.Matrix, p kernel.Picks) {
	kernel.Max(view(dst), view(winners), view(src), p)
}

// MaxGrad implements device.Device.
func (d *Device) MaxGrad(dx, dy, winners device.Matrix) {
	kernel.MaxGrad(view(dx), view(dy), view(winners))
}
