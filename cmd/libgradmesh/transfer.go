package main

// #include "bridge.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/param"
)

// An op is one of the functions that take buffers.
type op C.int

const (
	pull     op = C.OP_PULL
	lookup   op = C.OP_LOOKUP
	push     op = C.OP_PUSH
	pushPull op = C.OP_PUSH_PULL
	set      op = C.OP_SET
)

func (o op) String() string {
	return [...]string{pull: "pull", lookup: "look up", push: "push", pushPull: "push and pull", set: "set"}[o]
}

func (o op) reads() bool  { return o.steps() || o == set }
func (o op) writes() bool { return o != push && o != set }
func (o op) steps() bool  { return o == push || o == pushPull }

type buffer = C.gradmesh_buffer

//export goTransfer
func goTransfer(which C.int, h handle, p *C.const_buffer, n C.size_t, started *handle) status {
	return guarded(func() error {
		if started != nil {
			*started = 0
		}
		o := op(which)
		c, err := get[*client](h)
		if err == nil {
			err = c.enter()
		}
		if err != nil {
			return during(o.String(), err)
		}
		// A call that outlasts this is the Go client's to see out.
		defer c.leave()
		buffers, err := array[buffer]("buffers", unsafe.Pointer(p), n)
		if err != nil {
			return during(o.String(), err)
		}
		return c.transfer(o, buffers, started)
	})
}

func (c *client) transfer(o op, buffers []buffer, started *handle) error {
	params := make([]*parameter, 0, 8)
	for i := range buffers {
		p, err := get[*parameter](buffers[i].param)
		if err != nil {
			return fmt.Errorf("%v: buffer %d: %w", o, i, err)
		}
		// A lone buffer's contents are left to the Go client, which reads them only once.
		if err = c.check(o, p, &buffers[i]); err == nil && len(buffers) > 1 {
			err = checkContents(o, p, &buffers[i])
		}
		if err != nil {
			return fmt.Errorf("%v %q: buffer %d: %w", o, p.Name(), i, err)
		}
		params = append(params, p)
	}
	if started == nil && len(buffers) == 1 {
		return c.tell(explain(c.ctx, params[0].run(c.ctx, o, &buffers[0])))
	}
	call := newCall(c.life)
	call.parts = make([]part, len(buffers))
	for i, p := range params {
		call.parts[i] = p.start(call.ctx, o, &buffers[i])
	}
	return call.handOver(started)
}

// check checks what only C can get wrong.
func (c *client) check(o op, p *parameter, b *buffer) error {
	const known = C.GRADMESH_WITH_WEIGHT | C.GRADMESH_WITH_RATE
	switch isTable := p.info.kind == C.GRADMESH_TABLE; {
	case p.client != c:
		return fmt.Errorf("%w: the parameter is another client's", errHandle)
	case b._type != p.info._type:
		return fmt.Errorf("%w: its type is %s, not %s", gradmesh.ErrType, typeName(p.info._type), typeName(b._type))
	case b.flags&^known != 0:
		return fmt.Errorf("%w: flags %#x", gradmesh.ErrUnsupported, b.flags&^known)
	case isTable && (o == pushPull || o == set):
		return invalidf("it is a table, and this is for tensors")
	case !isTable && b.id_count > 0:
		return invalidf("ids are given, but a tensor has none")
	}
	if err := unreserved(b.reserved[:]); err != nil {
		return err
	}
	return p.checkArrays(o, b)
}

// checkContents checks what the Go client would, so that no buffer takes effect
// before a later one is refused.
func checkContents(o op, p *parameter, b *buffer) error {
	if want := p.count(b); int(b.count) != want {
		return fmt.Errorf("%w: got %d values, want %d", gradmesh.ErrShape, b.count, want)
	}
	if rows := uint64(p.info.shape[0]); rows > 0 {
		for _, id := range idsOf(b) {
			if id >= rows {
				return fmt.Errorf("%w: id %d in a table of %d rows", gradmesh.ErrRange, id, rows)
			}
		}
	}
	if o.reads() && !p.finite(b) {
		return fmt.Errorf("%w: it holds NaN or an infinity", gradmesh.ErrNonFinite)
	}
	if o.steps() {
		return checkStep(b)
	}
	return nil
}

func checkStep(b *buffer) error {
	switch weight, has := float32(b.weight), b.flags&C.GRADMESH_WITH_WEIGHT != 0; {
	case has && weight-weight != 0:
		return fmt.Errorf("%w: weight is %v", gradmesh.ErrNonFinite, weight)
	case has && weight < 0:
		return invalidf("weight is %v; want 0 or more", weight)
	case b.flags&C.GRADMESH_WITH_RATE != 0:
		return param.NewRate(float64(b.rate), true).Check()
	}
	return nil
}

func stepOf(b *buffer) (weight, rate gradmesh.PushOption) {
	if b.flags&C.GRADMESH_WITH_WEIGHT != 0 {
		weight = gradmesh.WithWeight(float32(b.weight))
	}
	if b.flags&C.GRADMESH_WITH_RATE != 0 {
		rate = gradmesh.WithRate(float64(b.rate))
	}
	return weight, rate
}
