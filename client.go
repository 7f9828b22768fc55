// Package gradmesh is the client of a parameter store: it declares tensors and
// tables, pulls their values and pushes their gradients. The store applies the
// update rules, which package optim describes; computing gradients is left to
// the caller.
//
// The result of a step depends on the lanes' gradients alone: not on how lanes
// are grouped into pushes, their order of arrival, the number of threads or the
// processor. Everything here is safe for concurrent use, and no call keeps a
// slice that it is given.
package gradmesh

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
)

// Options are a client's settings. The zero value is ready to use.
type Options struct {
	// Lanes is the number of virtual workers that make up a step: a power of
	// two up to 65,536. The default is 1.
	Lanes int
	// Seed determines the first values of the parameters that are declared.
	Seed uint64
	// Threads is the most threads that one call uses. The default is
	// GOMAXPROCS. It never changes a result.
	Threads int
}

const maxThreads = 4096

// A Client is an open store.
type Client struct {
	options Options
	store   *store.Store
}

// Open opens a store. The empty target, the only one supported, is a new store
// embedded in this process.
func Open(ctx context.Context, target string, o Options) (*Client, error) {
	o.Lanes, o.Threads = cmp.Or(o.Lanes, 1), cmp.Or(o.Threads, runtime.GOMAXPROCS(0))
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("open: %w", ctx.Err())
	case target != "":
		return nil, fmt.Errorf("open %q: %w: the only target is \"\", an embedded store", target, ErrUnsupported)
	case o.Lanes < 1 || o.Lanes > step.MaxLanes || o.Lanes&(o.Lanes-1) != 0:
		return nil, fmt.Errorf("open: %w: lanes is %d; want a power of two up to %d", ErrInvalid, o.Lanes, step.MaxLanes)
	case o.Threads < 1 || o.Threads > maxThreads:
		return nil, fmt.Errorf("open: %w: threads is %d; want 1 to %d", ErrInvalid, o.Threads, maxThreads)
	}
	return &Client{options: o, store: store.New(o.Lanes, o.Threads)}, nil
}

// Close frees the store, once the calls in progress have returned. Later calls
// fail with ErrClosed, except that closing again does nothing.
func (c *Client) Close() error {
	c.store.Close()
	return nil
}
