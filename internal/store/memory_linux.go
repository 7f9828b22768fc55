package store

import (
	"math"

	"golang.org/x/sys/unix"
)

func adviseHugePages(b []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(b, advice) // a kernel without huge pages refuses, at no cost but speed
}

// withholdFromChildren leaves memory out of forked processes. While one lived,
// every page that a step wrote would otherwise be copied.
func withholdFromChildren(b []byte) {
	_ = unix.Madvise(b, unix.MADV_DONTFORK) // refused, it costs only that copying
}

// machineMemory returns the bytes of memory and swap space.
func machineMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return math.MaxInt64
	}
	return int64(info.Totalram+info.Totalswap) * int64(info.Unit)
}
