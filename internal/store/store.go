// Package store holds parameters in memory and takes their steps. It decides
// where a value lives and which thread touches it; its callers decide when, and
// package update how the value changes.
package store

import (
	"fmt"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/param"
)

// Options are a store's settings.
type Options struct {
	Threads int // the most that one call uses
	// MaxMemory bounds the bytes of tensors, rows and indexes together. The
	// machine's memory bounds them in any case, and alone if this is 0.
	MaxMemory int64
}

// A Store is the threads and the memory that some parameters share. It is safe
// for concurrent use.
type Store struct {
	options Options
	limit   int64

	memory, rows, blocks atomic.Int64
	copies               copies // that pins have made
}

// New returns an empty store.
func New(o Options) *Store {
	s := &Store{options: o, limit: machineMemory(), copies: copies{least: leastCopyBytes}}
	if o.MaxMemory > 0 {
		s.limit = min(s.limit, o.MaxMemory)
	}
	s.options.Threads = max(1, o.Threads)
	return s
}

// Usage returns the bytes that count against MaxMemory, the rows of tables and
// the blocks of tensors.
func (s *Store) Usage() (memory, rows, blocks int64) {
	return s.memory.Load(), s.rows.Load(), s.blocks.Load()
}

func (s *Store) free() int64 { return s.limit - s.memory.Load() }

// full returns the error for something that does not fit.
func (s *Store) full(what string, bytes int64) error {
	limit := fmt.Sprintf("--max-memory is %d", s.limit)
	if s.limit != s.options.MaxMemory {
		limit = fmt.Sprintf("the machine has %d", s.limit)
	}
	return fmt.Errorf("%w: %s would take %d bytes of memory, but %d are in use and %s", param.ErrLimit, what, bytes, s.memory.Load(), limit)
}
