package param

import "unsafe"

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
