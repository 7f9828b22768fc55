package train

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/gradmesh/gradmesh/internal/device/cuda"
	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/job"
)

// A GPU waits while the host finds a pass's distinct ids and moves their rows,
// so several passes share it. Each costs its own launches and its own copy of
// the tensors, which takes some lanes to be worth it.
const (
	mostPassesPerGPU = 8
	lanesPerPass     = 8
)

// OpenDevices opens what the --device flag names, for a job of the given lanes.
func OpenDevices(name string, threads, lanes int) (engine.Devices, error) {
	if name == "" || name == "cpu" {
		return engine.CPUs(threads, lanes), nil
	}
	gpus, err := parseGPUs(name)
	if err != nil {
		return engine.Devices{}, err
	}
	passes := max(1, min(mostPassesPerGPU, threads/len(gpus), lanes/len(gpus)/lanesPerPass))
	var devices engine.Devices
	for range 1 << (bits.Len(uint(passes)) - 1) {
		for _, number := range gpus {
			d, err := cuda.Open(number)
			if err != nil {
				return engine.Devices{}, errors.Join(err, devices.Close())
			}
			devices.List = append(devices.List, d)
		}
	}
	return devices, nil
}

// parseGPUs returns the numbers in a list such as cuda:0,cuda:1.
func parseGPUs(list string) (numbers []int, err error) {
	for name := range strings.SplitSeq(list, ",") {
		if name == "cuda" {
			name = "cuda:0"
		}
		digits, isGPU := strings.CutPrefix(name, "cuda:")
		number, err := strconv.ParseUint(digits, 10, 31)
		if !isGPU || err != nil {
			return nil, &job.Error{Err: fmt.Errorf("unknown device %q; want cpu, cuda, cuda:N or a list such as cuda:0,cuda:1", list)}
		}
		numbers = append(numbers, int(number))
	}
	return numbers, nil
}

// shareGPUs returns one worker's part of what the --device flag names. Workers
// share a GPU only if there are too few.
func shareGPUs(name string, workers, rank int) string {
	all := strings.Split(name, ",")
	first := rank * len(all) / workers
	return strings.Join(all[first:max(first+1, (rank+1)*len(all)/workers)], ",")
}

// checkDevices reports a device that cannot be used.
func checkDevices(_ *job.Job, o Options) error {
	devices, err := OpenDevices(o.Device, 1, 1)
	return errors.Join(err, devices.Close())
}
