package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"
	"unsafe"

	"github.com/gradmesh/gradmesh"
)

type status = C.gradmesh_status

// The kinds of error that Go has no use for.
var (
	errPending  = errors.New("the call is still in progress")
	errHandle   = errors.New("bad handle")
	errInternal = errors.New("internal error")
)

// kinds is in order of precedence, for an error that has several.
var kinds = []struct {
	err    error
	status status
}{
	{errInternal, C.GRADMESH_ERR_INTERNAL},
	{errHandle, C.GRADMESH_ERR_HANDLE},
	{gradmesh.ErrRolledBack, C.GRADMESH_ERR_ROLLED_BACK},
	{gradmesh.ErrClosed, C.GRADMESH_ERR_CLOSED},
	{context.Canceled, C.GRADMESH_ERR_CANCELLED},
	{gradmesh.ErrShape, C.GRADMESH_ERR_SHAPE},
	{gradmesh.ErrType, C.GRADMESH_ERR_TYPE},
	{gradmesh.ErrRange, C.GRADMESH_ERR_RANGE},
	{gradmesh.ErrNonFinite, C.GRADMESH_ERR_NON_FINITE},
	{gradmesh.ErrStep, C.GRADMESH_ERR_STEP},
	{gradmesh.ErrConflict, C.GRADMESH_ERR_CONFLICT},
	{gradmesh.ErrNotFound, C.GRADMESH_ERR_NOT_FOUND},
	{gradmesh.ErrLimit, C.GRADMESH_ERR_LIMIT},
	{gradmesh.ErrCorrupt, C.GRADMESH_ERR_CORRUPT},
	{gradmesh.ErrUnsupported, C.GRADMESH_ERR_UNSUPPORTED},
	{gradmesh.ErrDenied, C.GRADMESH_ERR_DENIED},
	{gradmesh.ErrProtocol, C.GRADMESH_ERR_PROTOCOL},
	{gradmesh.ErrUnavailable, C.GRADMESH_ERR_UNAVAILABLE},
	{gradmesh.ErrInvalid, C.GRADMESH_ERR_INVALID},
	{fs.ErrNotExist, C.GRADMESH_ERR_IO},
}

func statusOf(err error) status {
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return kind.status
		}
	}
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError)) {
		return C.GRADMESH_ERR_IO
	}
	return C.GRADMESH_ERR_INVALID // errors about data have no kind
}

// guarded runs the body of an exported function, which Go keeps on its caller's thread.
func guarded(body func() error) status {
	switch err := recovering(body); {
	case err == nil:
		return C.GRADMESH_OK
	case errors.Is(err, errPending):
		return C.GRADMESH_PENDING
	default:
		text := strings.ToValidUTF8(strings.ReplaceAll(err.Error(), "\x00", `\x00`), "\uFFFD")
		C.set_last_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.size_t(len(text)))
		return statusOf(err)
	}
}

func recovering(body func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v\n%s", errInternal, cause, debug.Stack())
		}
	}()
	return body()
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", gradmesh.ErrInvalid, fmt.Sprintf(format, args...))
}

// during names the operation that an error of this layer's comes from.
func during(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", op, err)
}
