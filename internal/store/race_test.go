//go:build race

package store

// The race detector is slow, and which rule runs makes no difference to it.
func init() { kindsApart = 7 }
