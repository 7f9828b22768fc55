package cuda

import (
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Gates implements device.Device.
func (d *Device) Gates(next, state, x, h device.Matrix) {
	launchOver(d, d.gates, next, [...]view{viewOf(next), viewOf(state), viewOf(x), viewOf(h)})
}

// GatesGrad implements device.Device.
func (d *Device) GatesGrad(dstate, dnext, state, x, h device.Matrix) {
	launchOver(d, d.gatesGrad, state, [...]view{viewOf(dstate), viewOf(dnext), viewOf(state), viewOf(x), viewOf(h)})
}

// Max implements device.Device.
func (d *Device) Max(dst, winners, src device.Matrix, picks kernel.Picks) {
	p := d.newParcel(4 * (len(picks.Offsets) + len(picks.Rows)))
	args := struct {
		dst, winners, src view
		offsets, rows     uintptr
	}{viewOf(dst), viewOf(winners), viewOf(src), pack(&p, picks.Offsets), pack(&p, picks.Rows)}
	d.send(&p)
	launchOver(d, d.greatest, dst, args)
}

// MaxGrad implements device.Device.
func (d *Device) MaxGrad(dx, dy, winners device.Matrix) {
	launchOver(d, d.greatestGrad, dy, [...]view{viewOf(dx), viewOf(dy), viewOf(winners)})
}
