package train

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/job"
)

// OpenDevices opens what the --device flag names, for a job of the given lanes.
func OpenDevices(name string, threads, lanes int) (engine.Devices, error) {
	if name != "" && name != "cpu" {
		return engine.Devices{}, &job.Error{Err: fmt.Errorf("unknown device %q; want cpu", name)}
	}
	return engine.CPUs(threads, lanes), nil
}
