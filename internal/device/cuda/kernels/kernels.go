// Package kernels holds the CUDA device's code for the GPU. Package cuda
// launches it, and mirrors the struct that each kernel takes.
package kernels

import "embed"

//go:generate go run ../gen kernels.ptx

// Main is the file of Source that includes the others.
const Main = "kernels.cu"

// Source is the CUDA C.
//
//go:embed *.cu *.cuh
var Source embed.FS

// PTX is Source compiled. The driver finishes the job for the GPU at hand.
//
//go:embed kernels.ptx
var PTX string
