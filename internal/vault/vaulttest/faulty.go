package vaulttest

import (
	"context"
	"io/fs"
	"sync/atomic"
	"syscall"

	"github.com/gradmesh/gradmesh/internal/vault"
)

// Faulty is a vault whose operation number At, from 1, fails. Create, Write, Open, Read,
// List and Remove count as one each. Commit counts as two, as it can fail before or after
// the file appears. A Write that fails takes half of its bytes, and reports a full disk.
type Faulty struct {
	vault.Vault
	At      int64
	Lasting bool // every later operation fails too, as if the process had died

	count atomic.Int64
}

// Operations returns how many have been tried.
func (f *Faulty) Operations() int64 { return f.count.Load() }

// Fired reports whether one has failed.
func (f *Faulty) Fired() bool { return f.At > 0 && f.count.Load() >= f.At }

func (f *Faulty) try(op, name string, cause error) error {
	if n := f.count.Add(1); n == f.At || f.Lasting && f.At > 0 && n > f.At {
		return &fs.PathError{Op: op, Path: name, Err: cause}
	}
	return nil
}

// Create implements vault.Vault.
func (f *Faulty) Create(ctx context.Context, name string) (vault.Writer, error) {
	if err := f.try("create", name, syscall.ENOSPC); err != nil {
		return nil, err
	}
	w, err := f.Vault.Create(ctx, name)
	if err != nil {
		return nil, err
	}
	return &faultyWriter{Writer: w, vault: f, name: name}, nil
}

type faultyWriter struct {
	vault.Writer
	vault *Faulty
	name  string
	err   error
}

func (w *faultyWriter) Write(b []byte) (n int, err error) {
	if w.err != nil {
		return 0, w.err
	}
	if w.err = w.vault.try("write", w.name, syscall.ENOSPC); w.err == nil {
		return w.Writer.Write(b)
	}
	n, _ = w.Writer.Write(b[:len(b)/2]) // the fault is what gets reported
	return n, w.err
}

func (w *faultyWriter) Commit() error {
	defer w.Abort()
	if w.err != nil {
		return w.err
	}
	if err := w.vault.try("sync", w.name, syscall.EIO); err != nil {
		return err
	}
	if err := w.Writer.Commit(); err != nil {
		return err
	}
	return w.vault.try("sync the folder of", w.name, syscall.EIO)
}

// Open implements vault.Vault.
func (f *Faulty) Open(ctx context.Context, name string) (vault.Reader, error) {
	if err := f.try("open", name, syscall.EIO); err != nil {
		return nil, err
	}
	r, err := f.Vault.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return faultyReader{r, f, name}, nil
}

type faultyReader struct {
	vault.Reader
	vault *Faulty
	name  string
}

func (r faultyReader) Read(b []byte) (int, error) {
	if err := r.vault.try("read", r.name, syscall.EIO); err != nil {
		return 0, err
	}
	return r.Reader.Read(b)
}

// List implements vault.Vault.
func (f *Faulty) List(ctx context.Context, prefix string) ([]string, error) {
	if err := f.try("list", prefix, syscall.EIO); err != nil {
		return nil, err
	}
	return f.Vault.List(ctx, prefix)
}

// Remove implements vault.Vault.
func (f *Faulty) Remove(ctx context.Context, name string) error {
	if err := f.try("remove", name, syscall.EIO); err != nil {
		return err
	}
	return f.Vault.Remove(ctx, name)
}
