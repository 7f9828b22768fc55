// Package cuda is the device that runs on an NVIDIA GPU, with package cpu's
// bits. It loads the driver when it is first used, and needs nothing else of
// NVIDIA's. Package kernels has the code that runs on the GPU.
package cuda

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/device"
)

// Device implements device.Device. Several on one GPU run side by side.
type Device struct {
	*gpu
	number int
	thread *thread

	memory, staging pool
	shares          device.Matrix // SumProducts' scratch memory, until Reset
	longRows        []int32
}

// Open returns a device on the GPU with the given number.
func Open(number int) (*Device, error) {
	drv, err := systemDriver()
	if err != nil {
		return nil, named(number, err)
	}
	return open(drv, number)
}

func open(drv *driver, number int) (*Device, error) {
	d := &Device{
		number: number, thread: startThread(drv),
		memory:  pool{what: "GPU memory", allocate: cuMemAlloc, free: cuMemFree},
		staging: pool{what: "pinned host memory", allocate: cuMemAllocHost, free: cuMemFreeHost},
	}
	if d.thread.do(func(t *thread) { d.gpu = t.attach(number); t.createStreams() }) != nil {
		return nil, d.Close()
	}
	return d, nil
}

func named(number int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda:%d: %w", number, err)
}

// Name returns the GPU's model.
func (d *Device) Name() string { return d.name }

// New implements device.Device.
func (d *Device) New(rows, cols int) device.Matrix {
	return device.Matrix{Memory: d.memory.take(d.thread, 4*rows*cols), Rows: rows, Cols: cols, Stride: cols}
}

// Reset implements device.Device.
func (d *Device) Reset() {
	if !d.thread.idle {
		_ = d.Wait() // the next Wait reports it again
	}
	d.memory.Reset()
	d.staging.Reset()
	d.shares = device.Matrix{}
}

// Begin implements device.Device.
func (d *Device) Begin(task int) {
	d.memory.Begin(task)
	d.staging.Begin(task)
}

// Upload implements device.Device.
func (d *Device) Upload(m device.Matrix, fill func([]float32)) {
	host := d.pinned(4 * m.Rows * m.Cols)
	fill(recast[float32](host))
	d.copy((*thread).upload, viewOf(m.Reshape(1)).data, host)
}

// Borrow implements device.Device.
func (d *Device) Borrow(host []float32, rows, cols int) device.Matrix {
	m := d.New(rows, cols)
	d.Upload(m, func(pinned []float32) { copy(pinned, host) })
	return m
}

// Download implements device.Device.
func (d *Device) Download(m device.Matrix) []float32 {
	host := d.pinned(4 * m.Rows * m.Cols)
	d.copy((*thread).download, viewOf(m.Reshape(1)).data, host)
	return recast[float32](host)
}

// Wait implements device.Device.
func (d *Device) Wait() error {
	d.thread.idle = true
	return named(d.number, d.thread.do((*thread).synchronize))
}

// Close implements device.Device. It returns the device's failure, if it had one.
func (d *Device) Close() error {
	if d.thread == nil {
		return nil
	}
	err := d.thread.do(func(t *thread) {
		t.destroyStreams()
		d.memory.close(t)
		d.staging.close(t)
	})
	close(d.thread.commands)
	d.thread = nil
	return named(d.number, err)
}
