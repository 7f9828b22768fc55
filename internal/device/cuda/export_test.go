//go:build linux && !nocuda

package cuda

import "github.com/gradmesh/gradmesh/internal/device/cuda/standin"

// StandIn returns the stand-in's machine; nil on a real GPU.
func StandIn() *standin.Machine { return machine }

var (
	Must      = must
	Pretend   = pretend
	WantError = wantError
)
