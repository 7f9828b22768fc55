//go:build linux && !nocuda

// Gen compiles the CUDA kernels, and writes their PTX to the file that it is given.
package main

import (
	"log"
	"os"

	"github.com/gradmesh/gradmesh/internal/device/cuda/kernels"
	"github.com/gradmesh/gradmesh/internal/device/cuda/toolkit"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: gen FILE.ptx")
	}
	ptx, err := toolkit.Compile(kernels.Source, kernels.Main)
	if err == nil {
		err = os.WriteFile(os.Args[1], []byte(ptx), 0o666)
	}
	if err != nil {
		log.Fatal(err)
	}
}
