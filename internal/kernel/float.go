package kernel

import "unsafe"

// A Float is a type that the update kernels compute in. Only float32 has
// assembly; float64 runs the plain twin.
type Float interface{ float32 | float64 }

// isSingle reports whether F is float32. The compiler knows the answer.
func isSingle[F Float]() bool { return unsafe.Sizeof(F(0)) == 4 }

// vectorizedOf is vectorized, for numbers of either type.
func vectorizedOf[F Float](n int) int {
	if !isSingle[F]() {
		return 0
	}
	return vectorized(n)
}

// singles returns x, where F is known to be float32.
func singles[F Float](x []F) []float32 { return *(*[]float32)(unsafe.Pointer(&x)) }
