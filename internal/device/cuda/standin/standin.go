//go:build linux && !nocuda

// Package standin is a CUDA driver for tests. It runs the kernels' own source
// on the CPU, and is strict where a GPU might let a fault pass: it checks every
// access, and does no work before something waits for it.
package standin

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gradmesh/gradmesh/internal/device/cuda/kernels"
	"github.com/gradmesh/gradmesh/internal/device/cuda/toolkit"
)

//go:embed driver
var source embed.FS

// A Machine is what the stand-in pretends to be, and what it has seen. It may
// be used while no device is at work.
type Machine struct {
	DriverVersion, GPUs, Major int64
	MemoryBytes, PinnedBytes   int64 // of each GPU, and of the host
	FailingCall                int64 // the value of Calls at which a call fails

	Calls, Allocations int64
	Handles            int64 // allocations, streams and events not yet given up
	Launches           [2]int64
	Fault              int64 // the CUresult of a bad access; it stays until cleared
}

const library = "libcuda.so.1"

var flags = []string{
	"-std=c++17", "-O2", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE",
	"-Wall", "-Wextra", "-Wno-unknown-pragmas", "-Wno-sign-compare",
	"-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wl,-soname," + library,
}

// Load builds the stand-in, unless it is cached, and loads it under the real
// driver's name, so that package cuda finds it in the real one's place.
func Load() (*Machine, error) {
	dir, err := build()
	if err != nil {
		return nil, err
	}
	handle, err := purego.Dlopen(filepath.Join(dir, library), purego.RTLD_NOW)
	if err != nil {
		return nil, err
	}
	machine, err := purego.Dlsym(handle, "machine")
	return *(**Machine)(unsafe.Pointer(&machine)), err
}

func build() (dir string, err error) {
	headers, err := toolkit.Headers()
	if err != nil {
		return "", err
	}
	// The machine's name is in the hash because the code is for its processor.
	hash, sources := sha256.New(), []fs.FS{source, kernels.Source}
	host, _ := os.Hostname()
	fmt.Fprintln(hash, host, headers, flags)
	for _, files := range sources {
		err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := fs.ReadFile(files, path)
			hash.Write(text)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return toolkit.Cached(fmt.Sprintf("cuda-standin-%.8x", hash.Sum(nil)), func(dir string) error {
		for _, files := range sources {
			if err := os.CopyFS(dir, files); err != nil {
				return err
			}
		}
		return toolkit.Run("c++", append(flags, "-isystem", headers, "-I", dir,
			"-o", filepath.Join(dir, library), filepath.Join(dir, "driver", "driver.cc"))...)
	})
}
