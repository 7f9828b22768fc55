package store

import "slices"

// resize returns x with length n and arbitrary contents.
func resize[T any](x []T, n int) []T { return slices.Grow(x[:0], n)[:n] }

func setAll[T any](x []T, value T) {
	for i := range x {
		x[i] = value
	}
}

// countFrom returns n consecutive ids, in buf if they fit.
func countFrom(buf []uint64, first, n int) []uint64 {
	buf = resize(buf, n)
	for i := range buf {
		buf[i] = uint64(first + i)
	}
	return buf
}

// pieces returns how many pieces of the given size it takes to cover n.
func pieces(n, size int) int { return (n + size - 1) / size }

func roundUp(n, unit int) int { return pieces(n, unit) * unit }
