package cpu

import (
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// Loss implements device.Device.
func (d *Device) Loss(kind device.Loss, losses, grad, scores, targets device.Matrix) {
	out, dz, z, t := view(losses), view(grad), view(scores), view(targets)
	if kind == device.Pairwise {
		pairwise(out, dz, z, t)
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
func pairwise(out, dz, z, targets kernel.Matrix) {
	for i := range z.Rows {
		own := targets.Row(i)
		var loss, grad float32
		for j := i - int(own[3]); j < i+int(own[4]); j++ {
			other, lead := targets.Row(j), z.Row(i)[0]-z.Row(j)[0]
			if own[0] > other[0] {
				loss += float32((kernel.Log1p(kernel.Exp(min(lead, -lead))) + max(-lead, 0)) * other[1])
				grad -= float32(kernel.Sigmoid.At(-lead) * other[1])
			} else if own[0] < other[0] {
				grad += float32(kernel.Sigmoid.At(lead) * other[1])
			}
		}
		out.Row(i)[0], dz.Row(i)[0] = loss*own[2], grad*own[2]
	}
}
