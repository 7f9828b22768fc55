package cuda

import (
	"fmt"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/device"
)

// A buffer is one allocation of the driver's. Its address is zero if that failed.
type buffer struct {
	address uintptr
	bytes   int
}

// A pool is a device's buffers of one kind.
type pool struct {
	what           string
	allocate, free function
	device.Stock[buffer]
}

func (p *pool) take(t *thread, bytes int) *buffer {
	b := p.Take()
	if b.address == 0 || b.bytes < bytes {
		// A failure stays with the thread, for Wait to report.
		_ = t.do(func(t *thread) { p.grow(t, b, bytes) })
	}
	return b
}

func (p *pool) grow(t *thread, b *buffer, bytes int) {
	if b.address != 0 {
		bytes += bytes / 8 // this one varies
	}
	t.release(p.free, b.address)
	healthy := t.err == nil
	*b = buffer{t.get(p.allocate, uintptr(max(bytes, 1))), bytes}
	if !healthy || t.result != resultOutOfMemory {
		return
	}
	free := ""
	if p.allocate == cuMemAlloc && t.invoke(cuMemGetInfo, address(&t.out[0]), address(&t.out[1])) == 0 {
		free = fmt.Sprintf(", and %.1f of %.1f MiB are free", mebibytes(t.out[0]), mebibytes(t.out[1]))
	}
	t.err = fmt.Errorf("too little %s: a step needs at least %.1f MiB more%s; try a smaller batch or model",
		p.what, mebibytes(uint64(bytes)), free)
}

func mebibytes(bytes uint64) float64 { return float64(bytes) / (1 << 20) }

func (p *pool) close(t *thread) {
	for b := range p.All() {
		t.release(p.free, b.address)
	}
	p.Stock = device.Stock[buffer]{}
}

// A view is a matrix as the kernels take it.
type view struct {
	data       uintptr
	rows, cols int32
	stride     int64
}

func viewOf(m device.Matrix) view {
	if m.Absent() {
		return view{}
	}
	b := m.Memory.(*buffer)
	if m.Rows > 0 && (m.Offset < 0 || 4*(m.Offset+(m.Rows-1)*m.Stride+m.Cols) > b.bytes) {
		panic("cuda: a matrix lies outside its memory")
	}
	return view{b.address + uintptr(4*m.Offset), int32(m.Rows), int32(m.Cols), int64(m.Stride)}
}

// pinned returns host memory that the GPU can copy on its own, valid until Reset.
func (d *Device) pinned(bytes int) []byte {
	b := d.staging.take(d.thread, bytes)
	if b.address == 0 {
		return make([]byte, bytes) // the device has failed, but its user still writes
	}
	return unsafe.Slice((*byte)(foreign(b.address)), bytes)
}

// copy sends an upload or a download.
func (d *Device) copy(direction func(*thread), onGPU uintptr, host []byte) {
	if len(host) > 0 {
		d.thread.send(command{run: direction, device: onGPU, host: address(&host[0]), bytes: uintptr(len(host))})
	}
}

// recast views a slice's memory as values of another type.
func recast[To, From any](s []From) []To {
	var to To
	var from From
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

// A parcel takes the slices that an operation was given to the GPU, in one copy.
type parcel struct {
	host  []byte
	onGPU uintptr
	used  int
}

// newParcel returns a parcel with room for that many bytes. Slices go into it
// with the widest elements first, which keeps them aligned.
func (d *Device) newParcel(bytes int) parcel {
	return parcel{host: d.pinned(bytes), onGPU: d.memory.take(d.thread, bytes).address}
}

// pack adds a slice to a parcel, and returns where it will be; zero if it is empty.
func pack[T any](p *parcel, s []T) uintptr {
	if len(s) == 0 {
		return 0
	}
	at, bytes := p.used, recast[byte](s)
	p.used += copy(p.host[at:][:len(bytes)], bytes)
	return p.onGPU + uintptr(at)
}

func (d *Device) send(p *parcel) { d.copy((*thread).upload, p.onGPU, p.host[:p.used]) }
