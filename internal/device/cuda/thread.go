package cuda

import (
	"runtime"
	"unsafe"
)

// A thread makes all of one device's calls to the driver, which ties a context
// to a thread of the system. Meanwhile the device's user prepares the next ones.
type thread struct {
	caller
	commands chan command
	replies  chan error
	idle     bool // nothing was sent since the last Wait; the sender's, unlike the rest

	// Copies have streams of their own, so that they overlap the kernels.
	uploads, compute, downloads uintptr
	event                       uintptr
	uploaded                    bool // since compute last waited for uploads

	current command
	extra   [5]uintptr // of cuLaunchKernel
}

// A command is a value, not a closure, so that sending one allocates nothing.
type command struct {
	run   func(*thread)
	reply bool

	bytes        uintptr // of a copy, or of args
	host, device uintptr

	kernel      uintptr
	grid, block dim3
	args        [16]uint64
}

// A dim3 is the size of a grid or of a block.
type dim3 struct{ x, y, z int }

func startThread(d *driver) *thread {
	const backlog = 256
	t := &thread{caller: caller{driver: d}, commands: make(chan command, backlog), replies: make(chan error)}
	t.extra = [...]uintptr{launchBufferPointer, address(&t.current.args), launchBufferSize, address(&t.current.bytes), 0}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for t.current = range t.commands {
			if t.current.run(t); t.current.reply {
				t.replies <- t.err
			}
		}
	}()
	return t
}

// do runs a function after the commands sent so far, and returns the first
// failure of any.
func (t *thread) do(run func(*thread)) error {
	t.commands <- command{run: run, reply: true}
	return <-t.replies
}

func (t *thread) send(c command) {
	t.idle = false
	t.commands <- c
}

// launch sends a kernel, with the struct that it takes.
func launch[Args any](t *thread, kernel uintptr, grid, block dim3, args Args) {
	if grid.x*grid.y*grid.z == 0 {
		return
	}
	c := command{run: (*thread).launch, kernel: kernel, grid: grid, block: block, bytes: unsafe.Sizeof(args)}
	if c.bytes > unsafe.Sizeof(c.args) {
		panic("cuda: a kernel's arguments do not fit in a command")
	}
	*(*Args)(unsafe.Pointer(&c.args)) = args
	t.send(c)
}

// The rest runs on the thread.

func (t *thread) streams() [3]*uintptr { return [...]*uintptr{&t.downloads, &t.compute, &t.uploads} }

func (t *thread) createStreams() {
	for _, s := range t.streams() {
		*s = t.get(cuStreamCreate, streamNonBlocking)
	}
	t.event = t.get(cuEventCreate, eventDisableTiming)
}

// release calls a function that gives up a handle, even after a failure.
func (t *thread) release(f function, handle uintptr) {
	if handle == 0 {
		return
	}
	earlier := t.err
	t.err = nil
	if t.call(f, handle); earlier != nil {
		t.err = earlier
	}
}

func (t *thread) destroyStreams() {
	for _, s := range t.streams() {
		t.release(cuStreamSynchronize, *s)
		t.release(cuStreamDestroy, *s)
	}
	t.release(cuEventDestroy, t.event)
}

// order holds back later work on one stream until another has done what it has
// now. One event serves, as a wait is for the record that came last before it.
func (t *thread) order(first, then uintptr) {
	t.call(cuEventRecord, t.event, first)
	t.call(cuStreamWaitEvent, then, t.event, 0)
}

func (t *thread) awaitUploads() {
	if t.uploaded {
		t.order(t.uploads, t.compute)
		t.uploaded = false
	}
}

func (t *thread) upload() {
	t.call(cuMemcpyHtoDAsync, t.current.device, t.current.host, t.current.bytes, t.uploads)
	t.uploaded = true
}

func (t *thread) download() {
	t.awaitUploads()
	t.order(t.compute, t.downloads)
	t.call(cuMemcpyDtoHAsync, t.current.host, t.current.device, t.current.bytes, t.downloads)
}

func (t *thread) launch() {
	t.awaitUploads()
	g, b := t.current.grid, t.current.block
	t.call(cuLaunchKernel, t.current.kernel, uintptr(g.x), uintptr(g.y), uintptr(g.z),
		uintptr(b.x), uintptr(b.y), uintptr(b.z), 0, t.compute, 0, address(&t.extra))
}

func (t *thread) synchronize() {
	for _, s := range t.streams() {
		t.call(cuStreamSynchronize, *s)
	}
}
