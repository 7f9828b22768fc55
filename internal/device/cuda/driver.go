package cuda

import (
	"fmt"
	"sync"
	"unsafe"
)

// A function is one of the driver's, named as in cuda.h.
type function int

const (
	cuInit function = iota
	cuDriverGetVersion
	cuGetErrorString
	cuDeviceGetCount
	cuDeviceGet
	cuDeviceGetName
	cuDeviceGetAttribute
	cuDevicePrimaryCtxRetain
	cuCtxSetCurrent
	cuModuleLoadData
	cuModuleGetFunction
	cuLaunchKernel
	cuMemGetInfo
	cuMemAlloc
	cuMemFree
	cuMemAllocHost
	cuMemFreeHost
	cuMemcpyHtoDAsync
	cuMemcpyDtoHAsync
	cuStreamCreate
	cuStreamDestroy
	cuStreamSynchronize
	cuStreamWaitEvent
	cuEventCreate
	cuEventDestroy
	cuEventRecord
)

// symbols has the name that cuda.h's macros give each function.
var symbols = [...]string{
	cuInit:                   "cuInit",
	cuDriverGetVersion:       "cuDriverGetVersion",
	cuGetErrorString:         "cuGetErrorString",
	cuDeviceGetCount:         "cuDeviceGetCount",
	cuDeviceGet:              "cuDeviceGet",
	cuDeviceGetName:          "cuDeviceGetName",
	cuDeviceGetAttribute:     "cuDeviceGetAttribute",
	cuDevicePrimaryCtxRetain: "cuDevicePrimaryCtxRetain",
	cuCtxSetCurrent:          "cuCtxSetCurrent",
	cuModuleLoadData:         "cuModuleLoadData",
	cuModuleGetFunction:      "cuModuleGetFunction",
	cuLaunchKernel:           "cuLaunchKernel",
	cuMemGetInfo:             "cuMemGetInfo_v2",
	cuMemAlloc:               "cuMemAlloc_v2",
	cuMemFree:                "cuMemFree_v2",
	cuMemAllocHost:           "cuMemAllocHost_v2",
	cuMemFreeHost:            "cuMemFreeHost",
	cuMemcpyHtoDAsync:        "cuMemcpyHtoDAsync_v2",
	cuMemcpyDtoHAsync:        "cuMemcpyDtoHAsync_v2",
	cuStreamCreate:           "cuStreamCreate",
	cuStreamDestroy:          "cuStreamDestroy_v2",
	cuStreamSynchronize:      "cuStreamSynchronize",
	cuStreamWaitEvent:        "cuStreamWaitEvent",
	cuEventCreate:            "cuEventCreate",
	cuEventDestroy:           "cuEventDestroy_v2",
	cuEventRecord:            "cuEventRecord",
}

// Constants of cuda.h.
const (
	attributeMultiprocessors = 16
	attributeMajor           = 75
	attributeMinor           = 76
	streamNonBlocking        = 1
	eventDisableTiming       = 2
	launchBufferPointer      = 1
	launchBufferSize         = 2

	resultOutOfMemory result = 2
)

// A result is a CUresult; zero for success.
type result int32

// A driver is the loaded library.
type driver struct {
	functions [len(symbols)]uintptr

	mu   sync.Mutex
	gpus map[int]*gpu // those in use, by number
}

var systemDriver = sync.OnceValues(func() (*driver, error) { return loadDriver("libcuda.so.1") })

func loadDriver(library string) (*driver, error) {
	find, err := openLibrary(library)
	if err != nil {
		return nil, fmt.Errorf("cannot load NVIDIA's driver: %w", err)
	}
	d := &driver{gpus: map[int]*gpu{}}
	for f, symbol := range symbols {
		if d.functions[f], err = find(symbol); err != nil {
			return nil, fmt.Errorf("NVIDIA's driver is too old: %w", err)
		}
	}
	return d, nil
}

// A caller calls the driver from one thread, until a call fails.
type caller struct {
	*driver
	err    error
	result result // of the call that failed

	// The driver sees Go's memory only here, as a caller lives on the heap,
	// where nothing moves.
	args [11]uintptr
	out  [2]uint64
	text []byte
}

func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

func (c *caller) invoke(f function, args ...uintptr) result {
	return invoke(c.functions[f], c.args[:copy(c.args[:], args)])
}

func (c *caller) call(f function, args ...uintptr) {
	if c.err != nil {
		return
	}
	if c.result = c.invoke(f, args...); c.result != 0 {
		c.err = fmt.Errorf("%s: %s (CUDA error %d)", symbols[f], c.describe(c.result), c.result)
	}
}

// get calls a function whose first parameter points to its answer: a handle,
// or an int that is not negative. After a failure it returns zero.
func (c *caller) get(f function, args ...uintptr) uintptr {
	c.out[0] = 0
	if c.call(f, append([]uintptr{address(&c.out[0])}, args...)...); c.err != nil {
		return 0
	}
	return uintptr(c.out[0])
}

// cString returns a copy of s for the driver, valid until the next.
func (c *caller) cString(s string) uintptr {
	c.text = []byte(s + "\x00")
	return address(&c.text[0])
}

// foreign returns a pointer to memory of the driver's.
func foreign(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }

// goString copies a string that ends in a zero byte.
func goString(p unsafe.Pointer) string {
	n := 0
	for *(*byte)(unsafe.Add(p, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(p), n))
}

func (c *caller) describe(r result) string {
	if c.invoke(cuGetErrorString, uintptr(r), address(&c.out[0])) != 0 {
		return "unknown error"
	}
	return goString(foreign(uintptr(c.out[0])))
}
