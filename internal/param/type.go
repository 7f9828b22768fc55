package param

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A Type is the type of a parameter's values. They travel between packages as
// bytes: little-endian, as on every machine that Gradmesh runs on.
type Type string

// The types. A table holds Float32.
const (
	Float32 Type = "float32"
	Float64 Type = "float64"
	Int32   Type = "int32"
	Uint32  Type = "uint32"
	Int64   Type = "int64"
	Uint64  Type = "uint64"
)

// A Number is the Go type of some Type.
type Number interface {
	float32 | float64 | int32 | uint32 | int64 | uint64
}

// TypeOf returns the Type that T stands for.
func TypeOf[T Number]() Type {
	switch any(T(0)).(type) {
	case float32:
		return Float32
	case float64:
		return Float64
	case int32:
		return Int32
	case uint32:
		return Uint32
	case int64:
		return Int64
	}
	return Uint64
}

// Size returns the bytes of one value, or 0 if there is no such type.
func (t Type) Size() int {
	switch t {
	case Float32, Int32, Uint32:
		return 4
	case Float64, Int64, Uint64:
		return 8
	}
	return 0
}

// IsInteger reports whether the type holds only whole numbers.
func (t Type) IsInteger() bool { return t != Float32 && t != Float64 }

// holds reports whether an integer type has x among its values.
func (t Type) holds(x float64) bool {
	least, end := 0.0, math.Ldexp(1, 8*t.Size())
	if t == Int32 || t == Int64 {
		least, end = -end/2, end/2
	}
	return x == math.Trunc(x) && least <= x && x < end
}

// Peak returns the largest magnitude among some floats, or NaN if one is. It
// is 0 for integers, which wrap around instead of overflowing.
func (t Type) Peak(values []byte) float64 {
	switch t {
	case Float32:
		return float64(kernel.Peak(Numbers[float32](values)))
	case Float64:
		return kernel.Peak(Numbers[float64](values))
	}
	return 0
}

// Finite reports whether no value is NaN or an infinity.
func (t Type) Finite(values []byte) bool { return t.Peak(values) <= math.MaxFloat64 }

// CheckLength reports bytes that are not the wanted number of values.
func (t Type) CheckLength(what string, values []byte, want int) error {
	switch size := t.Size(); {
	case len(values) == want*size:
		return nil
	case len(values)%size != 0:
		return fmt.Errorf("%w: %s: got %d bytes, want %d values of %s", ErrShape, what, len(values), want, t)
	default:
		return fmt.Errorf("%w: %s: got %d values, want %d", ErrShape, what, len(values)/size, want)
	}
}

// Bytes returns the memory of some numbers. It is nil if they are.
func Bytes[T Number](x []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), len(x)*int(unsafe.Sizeof(T(0))))
}

// Numbers is the reverse of Bytes. b must be aligned for T.
func Numbers[T Number](b []byte) []T {
	if cap(b) < int(unsafe.Sizeof(T(0))) {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(T(0))))
}
