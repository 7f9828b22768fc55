//go:build !linux

package store

import (
	"math"

	"golang.org/x/sys/unix"
)

// Only Linux takes such advice.
func adviseHugePages([]byte, bool) {}
func withholdFromChildren([]byte)  {}

// machineMemory returns the bytes of memory, as macOS tells them.
func machineMemory() int64 {
	bytes, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return math.MaxInt64
	}
	return int64(bytes)
}
