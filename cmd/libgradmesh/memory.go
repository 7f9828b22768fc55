package main

// #include "bridge.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/gradmesh/gradmesh"
)

// maxCount is far above any real array, and so low that no product with a
// value's size or a row's length overflows.
const maxCount = 1 << 44

// array returns the caller's memory as a slice. An empty one is nil.
func array[T any](what string, p unsafe.Pointer, n C.size_t) ([]T, error) {
	switch align := unsafe.Alignof(*new(T)); {
	case n == 0:
		return nil, nil
	case n > maxCount:
		return nil, fmt.Errorf("%w: the count of %s is %d", gradmesh.ErrShape, what, n)
	case p == nil:
		return nil, invalidf("%s is NULL, with a count of %d", what, n)
	case uintptr(p)%align != 0:
		return nil, invalidf("%s is not aligned to %d bytes", what, align)
	}
	return unsafe.Slice((*T)(p), n), nil
}

func required[T any](what string, p *T) error {
	if p == nil {
		return invalidf("%s is NULL", what)
	}
	return nil
}

// result is required for a place that gets a result. It stays zero after an error.
func result[T any](what string, p *T) error {
	if p != nil {
		*p = *new(T)
	}
	return required(what, p)
}

// text copies a string. NULL is the empty one.
func text(p *C.const_char) string { return C.GoString(p) }

// jsonOf copies some JSON. NULL and "" are none.
func jsonOf(p *C.const_char) []byte {
	if s := text(p); s != "" {
		return []byte(s)
	}
	return nil
}

// path is text for a file's name. Go would take the empty one for the current folder.
func path(what string, p *C.const_char) (string, error) {
	if s := text(p); s != "" {
		return s, nil
	}
	return "", invalidf("%s is NULL or empty", what)
}

func unreserved(fields []C.uint64_t) error {
	for _, field := range fields {
		if field != 0 {
			return fmt.Errorf("%w: a reserved field is not 0; start each struct from zeros", gradmesh.ErrUnsupported)
		}
	}
	return nil
}

// room is a gradmesh_text that has been checked.
type room struct {
	data   []byte
	length *C.size_t
}

func roomOf(what string, t *C.gradmesh_text) (r room, err error) {
	if err = required(what, t); err == nil {
		t.length, r.length = 0, &t.length
		r.data, err = array[byte](what+"'s data", unsafe.Pointer(t.data), t.capacity)
	}
	return r, err
}

func (r room) fill(s string) error {
	if *r.length = C.size_t(len(s)); len(s) >= len(r.data) {
		return fmt.Errorf("%w: the text needs a capacity of %d, not %d", gradmesh.ErrShape, len(s)+1, len(r.data))
	}
	r.data[copy(r.data, s)] = 0
	return nil
}

func putDigest(dst *C.char, digest string) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(dst)), C.GRADMESH_DIGEST_SIZE), digest+"\x00")
}
