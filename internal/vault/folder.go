package vault

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gradmesh/gradmesh/internal/writeback"
)

const (
	unfinishedSuffix = ".unfinished"
	writebackBytes   = 2 << 20
)

// IsUnfinished reports whether a listed name is that of a file which was never committed.
func IsUnfinished(name string) bool { return strings.HasSuffix(name, unfinishedSuffix) }

// A folder is a vault on a file system. A file is written under another name, and renamed.
type folder struct{ location, root string }

func openFolder(location string) (Vault, error) {
	if location == "" {
		return nil, fmt.Errorf("%w: the folder has no name", fs.ErrInvalid)
	}
	root, err := filepath.Abs(location)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a file, not a folder", location)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &folder{location, root}, nil
}

func (f *folder) String() string { return f.location }
func (f *folder) Close() error   { return nil }

func (f *folder) path(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

func (f *folder) Create(ctx context.Context, name string) (Writer, error) {
	return f.start(ctx, name, func(path string) (*os.File, error) {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	})
}

// link gives a file on the same file system a second name, in the vault.
func (f *folder) link(ctx context.Context, name, from string) (Writer, error) {
	return f.start(ctx, name, func(path string) (*os.File, error) {
		if err := os.Link(from, path); err != nil {
			return nil, err
		}
		return os.Open(path)
	})
}

func (f *folder) start(ctx context.Context, name string, create func(path string) (*os.File, error)) (Writer, error) {
	if err := errors.Join(checkName("create", name), ctx.Err()); err != nil {
		return nil, err
	}
	w := &fileWriter{ctx: ctx, target: f.path(name)}
	// Somebody's Remove may take a folder while it is still empty.
	for tries := 1; ; tries++ {
		err := f.makeFolder(filepath.Dir(w.target))
		if err == nil {
			w.file, err = create(w.target + "." + rand.Text()[:10] + unfinishedSuffix)
		}
		if err == nil {
			return w, nil
		} else if !errors.Is(err, fs.ErrNotExist) || tries == 100 {
			return nil, err
		}
	}
}

// makeFolder is a durable MkdirAll. Within the vault it also syncs the entries of
// folders that exist, as whoever has just made them may not have got so far.
func (f *folder) makeFolder(dir string) error {
	if _, err := os.Stat(dir); err == nil && len(dir) <= len(f.root) {
		return nil
	}
	parent := filepath.Dir(dir)
	if err := f.makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

func syncFolder(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	// Some network file systems cannot sync a folder, and have no need to.
	if err = d.Sync(); errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, d.Close())
}

type fileWriter struct {
	ctx           context.Context
	file          *os.File
	target        string
	written, sent int64
	err           error
}

func (w *fileWriter) Write(b []byte) (n int, err error) {
	for n < len(b) && w.check() == nil {
		var more int
		more, w.err = w.file.Write(b[n:min(len(b), n+writebackBytes)])
		n, w.written = n+more, w.written+int64(more)
		// A page that is on its way could not be added to until it had arrived.
		if whole := w.written / writebackBytes * writebackBytes; whole > w.sent {
			writeback.Start(w.file, w.sent, whole-w.sent)
			w.sent = whole
		}
	}
	return n, w.err
}

func (w *fileWriter) check() error {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	return w.err
}

func (w *fileWriter) Commit() error {
	defer w.Abort()
	if err := w.check(); err != nil {
		return err
	}
	if err := errors.Join(w.file.Sync(), w.file.Close(), w.ctx.Err()); err != nil {
		return err
	}
	if err := os.Rename(w.file.Name(), w.target); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(w.target))
}

func (w *fileWriter) Abort() {
	// After Commit both fail. Otherwise what stays is listed, and can be removed later.
	_, _, w.err = w.file.Close(), os.Remove(w.file.Name()), fs.ErrClosed
}

type fileReader struct {
	*os.File
	size int64
}

func (r fileReader) Size() int64 { return r.size }

func openPath(path string) (Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return fileReader{file, info.Size()}, nil
}

func (f *folder) Open(ctx context.Context, name string) (Reader, error) {
	if err := errors.Join(checkName("open", name), ctx.Err()); err != nil {
		return nil, err
	}
	return openPath(f.path(name))
}

func (f *folder) List(ctx context.Context, prefix string) ([]string, error) {
	names, err := f.appendNames(ctx, nil, "", prefix)
	slices.Sort(names)
	return names, err
}

// appendNames looks in dir, which is empty or ends with a slash.
func (f *folder) appendNames(ctx context.Context, names []string, dir, prefix string) ([]string, error) {
	entries, err := os.ReadDir(f.path(dir))
	// A volume's lost+found is not ours to read.
	if errors.Is(err, fs.ErrNotExist) || dir == "lost+found/" {
		err = nil
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	for _, e := range entries {
		switch name := dir + e.Name(); {
		case !e.IsDir() && strings.HasPrefix(name, prefix):
			names = append(names, name)
		case e.IsDir() && (strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name+"/")):
			if names, err = f.appendNames(ctx, names, name+"/", prefix); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

func (f *folder) Remove(ctx context.Context, name string) error {
	if err := errors.Join(checkName("remove", name), ctx.Err()); err != nil {
		return err
	}
	if err := os.Remove(f.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir := path.Dir(name)
	for dir != "." && syscall.Rmdir(f.path(dir)) == nil {
		dir = path.Dir(dir)
	}
	// A power cut must not keep a later removal and lose this one.
	if err := syncFolder(f.path(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
