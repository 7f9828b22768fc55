package crew

import (
	"errors"
	"math/bits"
	"slices"
	"strings"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/device/cuda"
	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
)

// A GPU waits while the host finds a pass's distinct ids and moves their rows,
// so several passes share it. Each costs its own launches and its own copy of
// the tensors, which takes some lanes to be worth it.
const (
	mostPassesPerGPU = 8
	lanesPerPass     = 8
)

// OpenDevices opens what the --device flag names, each to take lanes of its own
// through every layer.
func OpenDevices(list string, threads, lanes int) (engine.Devices, error) {
	names, err := parseDevices(list)
	if err != nil {
		return engine.Devices{}, err
	} else if names == nil {
		return engine.CPUs(threads, lanes), nil
	}
	gpus := slices.DeleteFunc(slices.Clone(names), func(n device.Name) bool { return !n.GPU })
	passes := max(1, min(mostPassesPerGPU, threads/len(names), lanes/len(names)/lanesPerPass))
	return open(append(names, slices.Repeat(gpus, 1<<(bits.Len(uint(passes))-1)-1)...), 1)
}

// Place returns where a worker runs each layer, or nil if the job does not place them.
func Place(j *job.Job, g *nn.Graph, p Post) (*nn.Placement, error) {
	auto, named := j.Placement == job.AutoPlacement, slices.ContainsFunc(j.Model.Layers, func(l nn.Layer) bool { return l.Device != "" })
	others, err := parseDevices(p.Device)
	if err != nil || j.Placement == job.NoPlacement || !auto && !named {
		return nil, err
	}
	if others == nil {
		for number := range min(p.Threads, device.MaxNumber+1) {
			others = append(others, device.Name{Number: number})
		}
	}
	if !auto {
		others = others[:1]
	}
	return new(g.Place(others)), nil
}

// openDevices opens the devices of a worker with so many lanes.
func openDevices(j *job.Job, g *nn.Graph, p Post, lanes int) (d engine.Devices, err error) {
	placement, err := Place(j, g, p)
	if err != nil {
		return d, err
	}
	if placement == nil {
		d, err = OpenDevices(p.Device, p.Threads, lanes)
	} else {
		// A run is under way from a chain's first device to its last, and back.
		d, err = open(placement.Devices, min(lanes, 2*len(placement.Devices)-1))
		d.Placement = placement
	}
	if err != nil || p.Trace == nil {
		return d, err
	}
	var tracks []string
	for _, dev := range d.List {
		tracks = append(tracks, dev.Name.String())
	}
	d.Trace, err = p.Trace.Join(p.Slot, max(p.Slots, 1), tracks)
	return d, err
}

func open(names []device.Name, contexts int) (d engine.Devices, err error) {
	for i, name := range names {
		d.List = append(d.List, engine.Device{Name: name})
		for range contexts {
			var c device.Device = cpu.New(1)
			if name.GPU {
				if c, err = cuda.Open(name.Number); err != nil {
					return engine.Devices{}, errors.Join(err, d.Close())
				}
			}
			d.List[i].Contexts = append(d.List[i].Contexts, c)
		}
	}
	return d, nil
}

// parseDevices reads the --device flag. It returns nil for cpu, which means all of the threads.
func parseDevices(list string) (names []device.Name, err error) {
	if list == "" || list == "cpu" {
		return nil, nil
	}
	for text := range strings.SplitSeq(list, ",") {
		if text == "cpu" {
			text = list // how much of the processor it would mean here is not clear
		}
		name, err := device.ParseName(text)
		if err != nil {
			return nil, &job.Error{Err: err}
		}
		names = append(names, name)
	}
	return names, nil
}

// shareGPUs returns one worker's part of what the --device flag names. Workers
// share a GPU only if there are too few, and each has CPU devices of its own.
func shareGPUs(list string, workers, rank int) string {
	var own, gpus []string
	for text := range strings.SplitSeq(list, ",") {
		if name, _ := device.ParseName(text); name.GPU {
			gpus = append(gpus, text)
		} else {
			own = append(own, text)
		}
	}
	first := rank * len(gpus) / workers
	return strings.Join(slices.Concat(gpus[first:min(len(gpus), max(first+1, (rank+1)*len(gpus)/workers))], own), ",")
}

// CheckDevices reports a device, of the job's or of the --device flag's, that cannot be used.
func CheckDevices(j *job.Job, flag string) error {
	tried := map[string]bool{"": true}
	try := func(list string) error {
		if tried[list] {
			return nil
		}
		tried[list] = true
		devices, err := OpenDevices(list, 1, 1)
		return errors.Join(err, devices.Close())
	}
	for i, l := range j.Model.Layers {
		if j.Placement == job.NoPlacement {
			break
		} else if err := try(l.Device); err != nil {
			return j.LayerFault(&nn.LayerError{Index: i, Name: l.Name, Err: err})
		}
	}
	return try(flag)
}
