package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gradmesh/gradmesh"
)

// rollbacks is what a client's C program knows of them. The Go client goes on
// once it has returned one, but a started call's status may not be asked for
// until much later. So the next function fails with it too.
type rollbacks struct {
	untold, told atomic.Pointer[gradmesh.RolledBack]
}

// hold takes note of an error that the program has yet to ask for.
func (rs *rollbacks) hold(err error) error {
	if r, ok := errors.AsType[*gradmesh.RolledBack](err); ok && r != rs.told.Load() {
		rs.untold.Store(r)
	}
	return err
}

// tell takes note of an error on its way to the program.
func (rs *rollbacks) tell(err error) error {
	if r, ok := errors.AsType[*gradmesh.RolledBack](err); ok {
		rs.told.Store(r)
		rs.untold.CompareAndSwap(r, nil)
	}
	return err
}

//export goCheckpoint
func goCheckpoint(h handle, meta *C.const_char, started *handle) status {
	return guarded(func() error {
		if started != nil {
			*started = 0
		}
		c, err := get[*client](h)
		if err == nil {
			err = c.enter()
		}
		if err != nil {
			return during("checkpoint", err)
		}
		defer c.leave()
		call := newCall(c.life)
		call.parts = []part{c.StartCheckpoint(call.ctx, jsonOf(meta))}
		return call.handOver(started)
	})
}

//export goRestored
func goRestored(h handle, step *C.uint64_t, meta *C.gradmesh_text) status {
	return describeCheckpoint("restored", h, step, meta, func(c *client) (uint64, []byte, error) {
		if step, meta, ok := c.Restored(); ok {
			return step, meta, nil
		}
		return 0, nil, fmt.Errorf("%w: the store did not start from a checkpoint", gradmesh.ErrNotFound)
	})
}

//export goRolledBack
func goRolledBack(h handle, step *C.uint64_t, meta *C.gradmesh_text) status {
	return describeCheckpoint("rolled back", h, step, meta, func(c *client) (uint64, []byte, error) {
		if r := c.told.Load(); r != nil {
			return r.Step, r.Meta, nil
		}
		return 0, nil, fmt.Errorf("%w: no function has returned GRADMESH_ERR_ROLLED_BACK for this client", gradmesh.ErrNotFound)
	})
}

func describeCheckpoint(op string, h handle, step *C.uint64_t, meta *C.gradmesh_text, of func(*client) (uint64, []byte, error)) status {
	return guarded(func() error {
		var r room
		c, err := get[*client](h)
		if err = cmp.Or(err, result("step", step)); err == nil && meta != nil {
			r, err = roomOf("meta", meta)
		}
		if err != nil {
			return during(op, err)
		}
		at, kept, err := of(c)
		if *step = C.uint64_t(at); err == nil && meta != nil {
			err = r.fill(string(kept))
		}
		return during(op, err)
	})
}
