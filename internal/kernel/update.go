package kernel

import "math"

// The update kernels work over the length of their first slice, like the
// element-wise ones. Each applies one step of an update rule to values w and
// to state that the caller owns.

// A Decay is the two weights of a running average: x' = Keep·x + Take·sample.
type Decay struct{ Keep, Take float32 }

func (d Decay) average(x *float32, sample float32) float32 {
	*x = float32(d.Keep**x) + float32(d.Take*sample)
	return *x
}

// Momentum applies
//
//	velocity = d(velocity, g);  w -= rate·(ofGrad·g + ofVelocity·velocity).
func Momentum(w, velocity, grad []float32, rate float32, d Decay, ofGrad, ofVelocity float32) {
	velocity, grad = spanOf(velocity, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		momentumAVX2(w[:n], velocity, grad, rate, d.Keep, d.Take, ofGrad, ofVelocity)
	}
	for i := n; i < len(w); i++ {
		g := grad[i]
		v := d.average(&velocity[i], g)
		w[i] -= float32(rate * (float32(ofGrad*g) + float32(ofVelocity*v)))
	}
}

// Adagrad applies
//
//	sum += g²;  w -= rate·g / (√sum + eps).
func Adagrad(w, sum, grad []float32, rate, eps float32) {
	sum, grad = spanOf(sum, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		adagradAVX2(w[:n], sum, grad, rate, eps)
	}
	for i := n; i < len(w); i++ {
		g := grad[i]
		sum[i] += float32(g * g)
		w[i] -= float32(rate * (g / (Sqrt(sum[i]) + eps)))
	}
}

// Adadelta applies
//
//	square = d(square, g²);  δ = g·√(moved + eps) / √(square + eps);
//	moved = d(moved, δ²);  w -= rate·δ.
func Adadelta(w, square, moved, grad []float32, rate float32, d Decay, eps float32) {
	square, moved, grad = spanOf(square, w), spanOf(moved, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		adadeltaAVX2(w[:n], square, moved, grad, rate, d.Keep, d.Take, eps)
	}
	for i := n; i < len(w); i++ {
		g := grad[i]
		s := d.average(&square[i], float32(g*g))
		delta := float32(Sqrt(moved[i]+eps) / Sqrt(s+eps) * g)
		d.average(&moved[i], float32(delta*delta))
		w[i] -= float32(rate * delta)
	}
}

// RMS gives RMSProp's direction:
//
//	square = d(square, g²);  dst = g / (√square + eps).
func RMS(dst, square, grad []float32, d Decay, eps float32) {
	square, grad = spanOf(square, dst), spanOf(grad, dst)
	n := vectorized(len(dst))
	if n > 0 {
		rmsAVX2(dst[:n], square, grad, d.Keep, d.Take, eps)
	}
	for i := n; i < len(dst); i++ {
		g := grad[i]
		dst[i] = g / (Sqrt(d.average(&square[i], float32(g*g))) + eps)
	}
}

// CenteredRMS gives centered RMSProp's direction:
//
//	square = d(square, g²);  mean = d(mean, g);
//	dst = g / (√max(0, square - mean²) + eps).
func CenteredRMS(dst, square, mean, grad []float32, d Decay, eps float32) {
	square, mean, grad = spanOf(square, dst), spanOf(mean, dst), spanOf(grad, dst)
	n := vectorized(len(dst))
	if n > 0 {
		centeredRMSAVX2(dst[:n], square, mean, grad, d.Keep, d.Take, eps)
	}
	for i := n; i < len(dst); i++ {
		g := grad[i]
		s := d.average(&square[i], float32(g*g))
		m := d.average(&mean[i], g)
		dst[i] = g / (Sqrt(greaterOf(0, s-float32(m*m))) + eps)
	}
}

// Adam applies
//
//	mean = d1(mean, g);  square = d2(square, g²);  peak = max(peak, square);
//	w -= rate·mean / (√peak·unbias + eps).
//
// That is AMSGrad. For plain Adam, pass square as peak too.
func Adam(w, mean, square, peak, grad []float32, rate float32, d1, d2 Decay, unbias, eps float32) {
	mean, square, peak, grad = spanOf(mean, w), spanOf(square, w), spanOf(peak, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		adamAVX2(w[:n], mean, square, peak, grad, rate, d1.Keep, d1.Take, d2.Keep, d2.Take, unbias, eps)
	}
	for i := n; i < len(w); i++ {
		g := grad[i]
		m := d1.average(&mean[i], g)
		s := d2.average(&square[i], float32(g*g))
		peak[i] = greaterOf(peak[i], s)
		w[i] -= float32(rate * (m / (float32(Sqrt(peak[i])*unbias) + eps)))
	}
}

// Adamax applies
//
//	mean = d(mean, g);  peak = max(keep·peak, |g| + eps);  w -= rate·mean / peak.
func Adamax(w, mean, peak, grad []float32, rate float32, d Decay, keep, eps float32) {
	mean, peak, grad = spanOf(mean, w), spanOf(peak, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		adamaxAVX2(w[:n], mean, peak, grad, rate, d.Keep, d.Take, keep, eps)
	}
	for i := n; i < len(w); i++ {
		g := grad[i]
		m := d.average(&mean[i], g)
		peak[i] = greaterOf(float32(keep*peak[i]), withSignOf(g, 1)+eps)
		w[i] -= float32(rate * (m / peak[i]))
	}
}

// FTRL applies, wherever g is not zero,
//
//	σ = (√(sum + g²) - √sum) / rate;  z += g - σ·w;  sum += g²;
//	w = -sign(z)·max(0, |z| - l1) / ((beta + √sum)/rate + l2).
func FTRL(w, z, sum, grad []float32, rate, beta, l1, l2 float32) {
	z, sum, grad = spanOf(z, w), spanOf(sum, w), spanOf(grad, w)
	n := vectorized(len(w))
	if n > 0 {
		ftrlAVX2(w[:n], z, sum, grad, rate, beta, l1, l2)
	}
	for i := n; i < len(w); i++ {
		g, oldRoot := grad[i], Sqrt(sum[i])
		sum[i] += float32(g * g)
		if g == 0 {
			continue
		}
		root := Sqrt(sum[i])
		z[i] += g - float32((root-oldRoot)/rate*w[i])
		excess := withSignOf(greaterOf(0, withSignOf(z[i], 1)-l1), -z[i])
		w[i] = excess / ((beta+root)/rate + l2)
	}
}

// spanOf cuts x to the length of like, and panics if it is shorter.
func spanOf(x, like []float32) []float32 { return x[:len(like):len(x)] }

// greaterOf is the processor's max: b, if either is NaN.
func greaterOf(a, b float32) float32 {
	if a > b {
		return a
	}
	return b
}

// withSignOf returns the magnitude of x with the sign of y.
func withSignOf(x, y float32) float32 {
	const sign = 1 << 31
	return math.Float32frombits(math.Float32bits(x)&^sign | math.Float32bits(y)&sign)
}
