package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"unsafe"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/param"
)

// A mover gives buffers to one kind and type of parameter. Its other methods
// take a buffer that checkArrays has passed.
type mover interface {
	checkArrays(o op, b *buffer) error
	count(b *buffer) int // that it should have
	finite(b *buffer) bool
	run(ctx context.Context, o op, b *buffer) error
	start(ctx context.Context, o op, b *buffer) *gradmesh.Call
}

func checkValues[T any](o op, b *buffer) (err error) {
	if o.reads() && b.count > 0 {
		_, err = array[T]("in", b.in, b.count)
	}
	if o.writes() && b.count > 0 && err == nil {
		_, err = array[T]("out", b.out, b.count)
	}
	return err
}

// view is array for what has been checked. Like checkValues, it leaves the
// pointer of an empty array where it is: see ARRAY in api.c.
func view[T any](p *unsafe.Pointer, n C.size_t) []T {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(*p), n)
}

func in[T any](b *buffer) []T  { return view[T](&b.in, b.count) }
func out[T any](b *buffer) []T { return view[T](&b.out, b.count) }
func idsOf(b *buffer) []uint64 {
	return view[uint64]((*unsafe.Pointer)(unsafe.Pointer(&b.ids)), b.id_count)
}

type tensor[T gradmesh.Number] struct {
	*gradmesh.TensorOf[T]
	size int
}

func (tensor[T]) checkArrays(o op, b *buffer) error { return checkValues[T](o, b) }
func (t tensor[T]) count(*buffer) int               { return t.size }
func (tensor[T]) finite(b *buffer) bool             { return param.TypeOf[T]().Finite(param.Bytes(in[T](b))) }

func (t tensor[T]) run(ctx context.Context, o op, b *buffer) error {
	switch weight, rate := stepOf(b); o {
	case push:
		return t.Push(ctx, in[T](b), weight, rate)
	case pushPull:
		return t.PushPull(ctx, out[T](b), in[T](b), weight, rate)
	case set:
		return t.Set(ctx, in[T](b))
	}
	return t.Pull(ctx, out[T](b))
}

func (t tensor[T]) start(ctx context.Context, o op, b *buffer) *gradmesh.Call {
	switch weight, rate := stepOf(b); o {
	case push:
		return t.StartPush(ctx, in[T](b), weight, rate)
	case pushPull:
		return t.StartPushPull(ctx, out[T](b), in[T](b), weight, rate)
	case set:
		return t.StartSet(ctx, in[T](b))
	}
	return t.StartPull(ctx, out[T](b))
}

type table struct{ *gradmesh.Table }

func (table) checkArrays(o op, b *buffer) (err error) {
	if b.id_count > 0 {
		_, err = array[uint64]("ids", unsafe.Pointer(b.ids), b.id_count)
	}
	return cmp.Or(err, checkValues[float32](o, b))
}

func (t table) count(b *buffer) int { return int(b.id_count) * t.Dim() }
func (table) finite(b *buffer) bool { return param.Float32.Finite(param.Bytes(in[float32](b))) }

func (t table) run(ctx context.Context, o op, b *buffer) error {
	switch weight, rate := stepOf(b); o {
	case push:
		return t.Push(ctx, idsOf(b), in[float32](b), weight, rate)
	case lookup:
		return t.Lookup(ctx, out[float32](b), idsOf(b))
	}
	return t.Pull(ctx, out[float32](b), idsOf(b))
}

func (t table) start(ctx context.Context, o op, b *buffer) *gradmesh.Call {
	switch weight, rate := stepOf(b); o {
	case push:
		return t.StartPush(ctx, idsOf(b), in[float32](b), weight, rate)
	case lookup:
		return t.StartLookup(ctx, out[float32](b), idsOf(b))
	}
	return t.StartPull(ctx, out[float32](b), idsOf(b))
}
