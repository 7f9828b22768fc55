// Package vaulttest has vaults for tests: one in memory, and one that fails on demand.
package vaulttest

import (
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/gradmesh/gradmesh/internal/vault"
)

type memory struct {
	mu    sync.Mutex
	files map[string][]byte
}

// InMemory returns an empty vault. It keeps its files when it is closed.
func InMemory() vault.Vault { return &memory{files: map[string][]byte{}} }

func (m *memory) String() string { return "memory" }
func (m *memory) Close() error   { return nil }

func check(ctx context.Context, op, name string) error {
	if !fs.ValidPath(name) || name == "." {
		return &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return ctx.Err()
}

func (m *memory) Create(ctx context.Context, name string) (vault.Writer, error) {
	if err := check(ctx, "create", name); err != nil {
		return nil, err
	}
	return &memoryWriter{ctx: ctx, vault: m, name: name}, nil
}

type memoryWriter struct {
	ctx      context.Context
	vault    *memory
	name     string
	contents []byte
	err      error
}

func (w *memoryWriter) Write(b []byte) (int, error) {
	if err := cmp.Or(w.err, w.ctx.Err()); err != nil {
		return 0, err
	}
	w.contents = append(w.contents, b...)
	return len(b), nil
}

func (w *memoryWriter) Commit() error {
	defer w.Abort()
	if err := cmp.Or(w.err, w.ctx.Err()); err != nil {
		return err
	}
	w.vault.mu.Lock()
	defer w.vault.mu.Unlock()
	w.vault.files[w.name] = w.contents
	return nil
}

func (w *memoryWriter) Abort() { w.err = fs.ErrClosed }

type memoryReader struct{ *bytes.Reader }

func (memoryReader) Close() error { return nil }

func (m *memory) Open(ctx context.Context, name string) (vault.Reader, error) {
	if err := check(ctx, "open", name); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	contents, ok := m.files[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return memoryReader{bytes.NewReader(contents)}, nil
}

func (m *memory) List(ctx context.Context, prefix string) (names []string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.files {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, ctx.Err()
}

func (m *memory) Remove(ctx context.Context, name string) error {
	if err := check(ctx, "remove", name); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.files, name)
	return nil
}
