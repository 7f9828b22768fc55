//go:build linux && !nocuda

// Package toolkit installs and runs the parts of NVIDIA's toolkit that changing
// or testing the kernels takes. The product needs none of them.
package toolkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// release is the oldest that knows sm_90. A driver takes the PTX of its own
// release and of older ones.
const release = "11.8"

var wheels = []string{
	"nvidia-cuda-nvrtc-cu11==11.8.89",   // the compiler
	"nvidia-cuda-nvcc-cu11==11.8.89",    // ptxas
	"nvidia-cuda-runtime-cu11==11.8.89", // cuda.h
}

// Cached returns the named directory of the user's cache. If it is missing,
// fill makes it under another name first, so that no process sees half of it.
func Cached(name string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "gradmesh", name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), name+".draft")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// Run runs a program, and puts what it printed in the error if it fails.
func Run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// find returns the path of a file in the wheels, installing them if need be.
func find(file string) (string, error) {
	dir, err := Cached("cuda-"+release, func(dir string) error {
		return Run("python3", append([]string{"-m", "pip", "install", "--quiet", "--no-deps", "--target", dir}, wheels...)...)
	})
	return filepath.Join(dir, "nvidia", file), err
}

// Headers returns the directory that has cuda.h.
func Headers() (string, error) { return find("cuda_runtime/include") }

// Assemble turns a PTX file into machine code for an architecture, such as sm_90.
func Assemble(cubin, ptx, architecture string) error {
	ptxas, err := find("cuda_nvcc/bin/ptxas")
	if err != nil {
		return err
	}
	return Run(ptxas, "--warning-as-error", "--gpu-name", architecture, "--output-file", cubin, ptx)
}
