package cuda

import (
	"fmt"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/device/cuda/kernels"
)

// What the PTX asks for: the release of CUDA that wrote it, as the driver
// counts releases, and the compute capability that it targets.
const (
	oldestDriver = 11080
	oldestMajor  = 7
)

// A gpu is what all the devices on one card share. It lasts as long as the
// process, so that the kernels are compiled once.
type gpu struct {
	name            string
	context         uintptr
	multiprocessors int

	mapKernel, dot, dropMask, loss, gather, gatherLong, sumLanes uintptr
	gates, gatesGrad, greatest, greatestGrad                     uintptr
	tilings                                                      []tiling
}

// count starts the driver, and returns how many GPUs it has.
func (c *caller) count() int {
	if v := c.get(cuDriverGetVersion); c.err == nil && v < oldestDriver {
		c.err = fmt.Errorf("NVIDIA's driver is too old: it supports CUDA %d.%d, and %d.%d (driver 520) is needed",
			v/1000, v%1000/10, oldestDriver/1000, oldestDriver%1000/10)
	}
	c.call(cuInit, 0)
	return int(c.get(cuDeviceGetCount))
}

// attach makes a GPU the calling thread's. It returns nil if that fails.
func (c *caller) attach(number int) *gpu {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.gpus[number]
	if g == nil {
		g = c.prepare(number)
	} else {
		c.call(cuCtxSetCurrent, g.context)
	}
	if c.err != nil {
		return nil
	}
	c.gpus[number] = g
	return g
}

func (c *caller) prepare(number int) *gpu {
	if n := c.count(); c.err == nil && (number < 0 || number >= n) {
		c.err = fmt.Errorf("no such GPU: this machine has %d, numbered from 0", n)
	}
	card := c.get(cuDeviceGet, uintptr(number))
	c.text = make([]byte, 256)
	c.call(cuDeviceGetName, address(&c.text[0]), uintptr(len(c.text)-1), card)
	g := &gpu{name: goString(unsafe.Pointer(&c.text[0]))}
	major, minor := c.get(cuDeviceGetAttribute, attributeMajor, card), c.get(cuDeviceGetAttribute, attributeMinor, card)
	if c.err == nil && major < oldestMajor {
		c.err = fmt.Errorf("the %s is too old: its compute capability is %d.%d, and %d.0 is needed", g.name, major, minor, oldestMajor)
	}
	g.multiprocessors = int(c.get(cuDeviceGetAttribute, attributeMultiprocessors, card))
	g.context = c.get(cuDevicePrimaryCtxRetain, card)
	c.call(cuCtxSetCurrent, g.context)

	module := c.get(cuModuleLoadData, c.cString(kernels.PTX))
	find := func(name string) uintptr { return c.get(cuModuleGetFunction, module, c.cString(name)) }
	g.mapKernel, g.dot, g.dropMask, g.loss = find("map"), find("dot"), find("dropMask"), find("loss")
	g.gather, g.gatherLong, g.sumLanes = find("gather"), find("gatherLong"), find("sumLanes")
	g.gates, g.gatesGrad, g.greatest, g.greatestGrad = find("gates"), find("gatesGrad"), find("greatest"), find("greatestGrad")
	for _, t := range tilings {
		t.matMul, t.matMulTransposed = find("matMul"+t.name), find("matMulTransposed"+t.name)
		t.laneProducts = find("laneProducts" + t.name)
		g.tilings = append(g.tilings, t)
	}
	return g
}
