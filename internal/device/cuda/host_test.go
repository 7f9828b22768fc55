//go:build linux && !nocuda

package cuda

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cuda/kernels"
	"github.com/gradmesh/gradmesh/internal/device/cuda/toolkit"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

func TestHostPTXIsCurrent(t *testing.T) {
	ptx, err := toolkit.Compile(kernels.Source, kernels.Main)
	must(t, err)
	if ptx != kernels.PTX {
		t.Error("kernels.ptx is stale: run go generate ./internal/device/cuda/...")
	}
}

func TestHostPTXAssembles(t *testing.T) {
	dir := t.TempDir()
	ptx := filepath.Join(dir, "kernels.ptx")
	must(t, os.WriteFile(ptx, []byte(kernels.PTX), 0o666))
	for _, architecture := range []string{"sm_70", "sm_80", "sm_90"} {
		must(t, toolkit.Assemble(filepath.Join(dir, architecture), ptx, architecture))
	}
}

// The stand-in cannot see what NVIDIA's compilers do. Arithmetic that names no
// rounding is the driver's to fuse.
func TestHostPTXRoundsEveryOperation(t *testing.T) {
	loose := regexp.MustCompile(`\S*\.(ftz|approx|full)\b\S*|\b(add|sub|mul|mad)\.f32`)
	if found := loose.FindString(kernels.PTX); found != "" {
		t.Errorf("the PTX has %s", found)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}

func TestMissingDriverIsNamed(t *testing.T) {
	_, err := loadDriver(filepath.Join(t.TempDir(), "libcuda.so.1"))
	wantError(t, err, "cannot load NVIDIA's driver")
	_, err = loadDriver("libc.so.6")
	wantError(t, err, "driver is too old")
}

func TestGPUNumberOutOfRange(t *testing.T) {
	for _, number := range []int{-1, 999} {
		_, err := Open(number)
		wantError(t, err, "no such GPU: this machine has")
	}
}

// pretend changes one thing about the stand-in until the test ends.
func pretend(t *testing.T, setting *int64, value int64) {
	old := *setting
	*setting = value
	t.Cleanup(func() { *setting = old })
}

// openAfresh is Open in a process that has not used the GPU yet.
func openAfresh(t *testing.T) (*Device, error) {
	drv, err := loadDriver("libcuda.so.1")
	must(t, err)
	return open(drv, 0)
}

func TestHostUnfitMachineIsRefused(t *testing.T) {
	for words, c := range map[string]struct {
		setting *int64
		value   int64
	}{
		"cuda:0: NVIDIA's driver is too old: it supports CUDA 11.4, and 11.8": {&machine.DriverVersion, 11040},
		"cuda:0: cuInit: no CUDA-capable device":                              {&machine.GPUs, 0},
		"the stand-in GPU is too old: its compute capability is 6.1":          {&machine.Major, 6},
	} {
		t.Run(words, func(t *testing.T) {
			pretend(t, c.setting, c.value)
			_, err := openAfresh(t)
			wantError(t, err, words)
		})
	}
}

func TestTooLittleGPUMemory(t *testing.T) {
	d, err := Open(0)
	must(t, err)
	d.New(1<<20, 1<<20)
	wantError(t, d.Wait(), "cuda:0: too little GPU memory: a step needs at least 4194304.0 MiB more")
	d.Reset()
	smallStep(d)
	wantError(t, d.Close(), "too little GPU memory")
}

func TestHostTooLittlePinnedMemory(t *testing.T) {
	pretend(t, &machine.PinnedBytes, 100)
	d, err := Open(0)
	must(t, err)
	smallStep(d)
	wantError(t, d.Close(), "too little pinned host memory")
}

var (
	smallTerms = []device.Term{{Lanes: []int32{0, 3, 8}}}
	smallPicks = kernel.Picks{Offsets: []int32{0, 40}, Rows: make([]int32, 40), Lanes: make([]uint16, 40)}
	smallKeys  = make([]uint32, 8)
)

// smallStep uses every operation.
func smallStep(d *Device) {
	d.Reset()
	x, y, column := d.New(8, 8), d.New(8, 8), d.New(8, 1)
	d.Upload(x, func(host []float32) { clear(host) })
	d.DropMask(y, smallKeys, 1<<31, 2)
	d.Map(y, device.Expr{Op: device.Add, A: x, B: y})
	d.MatMul(d.New(8, 8), device.Product{A: x, B: y})
	d.Dot(column, x, y)
	d.Loss(device.Squared, d.New(8, 1), d.New(8, 1), column, y.Columns(0, 2))
	d.Gather(d.New(1, 8), y, smallPicks, 1, false)
	smallTerms[0].X, smallTerms[0].DY = x, y
	sum := d.New(8, 8)
	d.SumProducts(sum, smallTerms)
	d.Download(sum)
}

func TestSteadyStepsAllocateNothing(t *testing.T) {
	d := openForTest(t)
	step := func() {
		smallStep(d)
		must(t, d.Wait())
	}
	step()
	// Under the race detector, the pool behind calls to C drops some of what it is given.
	if n := testing.AllocsPerRun(20, step); n > 0 && !raceDetector() {
		t.Errorf("a step allocates %v times", n)
	}
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestHostVaryingStepsSoonStopAllocating(t *testing.T) {
	d := openForTest(t)
	before := machine.Allocations
	for n := range 100 {
		d.Reset()
		d.Upload(d.New(1000+n, 4), func([]float32) {})
	}
	must(t, d.Wait())
	if n := machine.Allocations - before; n != 4 {
		t.Errorf("%d allocations, want two on the GPU and two on the host", n)
	}
}

func TestHostEveryFailingCallIsReportedAndLeaksNothing(t *testing.T) {
	defer func() { machine.FailingCall = 0 }()
	for n := int64(1); ; n++ {
		handles := machine.Handles
		machine.FailingCall = machine.Calls + n
		d, err := openAfresh(t)
		if err == nil {
			smallStep(d)
			err = d.Wait()
			if failed := machine.Calls >= machine.FailingCall; failed != (err != nil) {
				t.Fatalf("call %d: Wait returned %v", n, err)
			}
			err = cmp.Or(err, d.Close())
		}
		if machine.Calls < machine.FailingCall {
			must(t, err)
			return
		}
		wantError(t, err, "(CUDA error 999)")
		if leaked := machine.Handles - handles; leaked > 0 && (leaked > 1 || !regexp.MustCompile("Free|Destroy").MatchString(err.Error())) {
			t.Fatalf("%v left %d handles", err, leaked)
		}
	}
}

func TestHostStandInCatchesStrayAccesses(t *testing.T) {
	other, err := Open(1)
	must(t, err)
	defer other.Close()
	for name, source := range map[string]func(*Device) device.Matrix{
		"past the end":   func(d *Device) device.Matrix { return d.New(1, 4) },
		"on another GPU": func(*Device) device.Matrix { return other.New(2, 4) },
	} {
		t.Run(name, func(t *testing.T) {
			pretend(t, &machine.Fault, 0)
			d, err := Open(0)
			must(t, err)
			d.Gather(d.New(1, 4), source(d), kernel.Picks{Rows: []int32{1}}, 1, false)
			wantError(t, d.Close(), "illegal memory access")
		})
	}
}
