// Package vault keeps files that appear whole or not at all, in a folder or a
// bucket. It knows nothing of what is in them.
package vault

import (
	"context"
	"io"
	"io/fs"
)

// A Vault holds files under names with slashes. Any number of goroutines and
// processes may use it at once.
type Vault interface {
	// Create starts a file, which takes the place of any other of that name when it is committed.
	Create(ctx context.Context, name string) (Writer, error)
	// Open returns an error that matches fs.ErrNotExist if there is no such file.
	Open(ctx context.Context, name string) (Reader, error)
	// List returns the names that start with prefix, sorted. So that what a dead writer
	// has left can be removed, they may include some of which IsUnfinished is true.
	List(ctx context.Context, prefix string) ([]string, error)
	// Remove removes a file if it is there, and the folders that this leaves empty.
	Remove(ctx context.Context, name string) error
	Close() error
	// String returns the location, for messages.
	String() string
}

// A Writer is a file in the making. It ends with the context of Create.
type Writer interface {
	io.Writer
	// Commit publishes the file, to outlast a power cut. It fails if a Write has.
	Commit() error
	// Abort drops the file. After Commit it does nothing, so it can be deferred.
	Abort()
}

// A Reader is an open file.
type Reader interface {
	io.ReadCloser
	Size() int64
}

// Open opens a folder, which need not exist yet, or s3://BUCKET/PREFIX.
func Open(ctx context.Context, location string) (Vault, error) {
	if IsURL(location) {
		return openBucket(ctx, location)
	}
	return openFolder(location)
}

// OpenFile opens one file, by its path or its URL.
func OpenFile(ctx context.Context, location string) (Reader, error) {
	if !IsURL(location) {
		return openPath(location)
	}
	u, err := ParseURL(location)
	if err != nil {
		return nil, err
	}
	client, err := connect(ctx, u)
	if err != nil {
		return nil, err
	}
	return startDownload(ctx, client, u)
}

// checkName refuses a name that could lead out of the vault.
func checkName(op, name string) error {
	if !fs.ValidPath(name) || name == "." {
		return &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return nil
}
