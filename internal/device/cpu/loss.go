package cpu

import (
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Loss implements device.Device.
func (d *Device) Loss(kind device.Loss, losses, grad, scores, targets device.Matrix) {
	out, dz, z, t := view(losses), view(grad), view(scores), view(targets)
	if kind == device.Pairwise {
		d.pairwise(out, dz, z, t)
		return
	}
	each := [...]func(dz, z []float32, label float32) float32{
		device.Logistic: logistic, device.Softmax: softmax, device.Squared: squared,
	}[kind]
	for i := range z.Rows {
		g, label, weight := dz.Row(i), t.Row(i)[0], t.Row(i)[1]
		out.Row(i)[0] = each(g, z.Row(i), label) * weight
		kernel.Scale(g, g, weight)
	}
}

// logistic is ln(1 + e^z) - z·label, arranged so that nothing overflows.
func logistic(dz, scores []float32, label float32) float32 {
	z := scores[0]
	dz[0] = kernel.Sigmoid.At(z) - label
	if z > 0 {
		return float32(z*(1-label)) + kernel.Log1p(kernel.Exp(-z))
	}
	return kernel.Log1p(kernel.Exp(z)) - float32(z*label)
}

// softmax is ln Σ e^z - z[label].
func softmax(dz, z []float32, label float32) float32 {
	top, sum := kernel.Softmax(dz, z)
	dz[int(label)]--
	return kernel.Log1p(sum-1) + (top - z[int(label)])
}

func squared(dz, z []float32, label float32) float32 {
	miss := z[0] - label
	dz[0] = 2 * miss
	return miss * miss
}

// pairwise sums over each example's group in order. A pair's loss goes to the better of the two.
func (d *Device) pairwise(out, dz, z, targets kernel.Matrix) {
	const vector = 8
	for first, rows := 0, 0; first < z.Rows; first += rows {
		// Rows past the group's end spare the kernel a slow tail, and are dropped.
		rows = int(targets.Row(first)[4])
		n := (rows + vector - 1) / vector * vector
		d.group = append(d.group[:0], make([]float32, 4*n)...)
		losses, grads, scores, labels := d.group[:n], d.group[n:2*n], d.group[2*n:3*n], d.group[3*n:]
		for i := range rows {
			scores[i], labels[i] = z.Row(first + i)[0], targets.Row(first + i)[0]
		}
		for j := range rows {
			kernel.AddRival(losses, grads, scores, labels, scores[j], labels[j], targets.Row(first + j)[1])
		}
		for i := range rows {
			share := targets.Row(first + i)[2]
			out.Row(first + i)[0], dz.Row(first + i)[0] = losses[i]*share, grads[i]*share
		}
	}
}
