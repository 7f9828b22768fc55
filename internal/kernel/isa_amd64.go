package kernel

import "golang.org/x/sys/cpu"

const hasAssembly = true

// Supported lists the sets of kernels that this machine can run, slowest first.
func Supported() []ISA {
	switch {
	case !cpu.X86.HasAVX2 || !cpu.X86.HasFMA:
		return []ISA{Go}
	case !cpu.X86.HasAVX512F:
		return []ISA{Go, AVX2}
	}
	return []ISA{Go, AVX2, AVX512}
}
