package vault

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
)

// WriteFile writes and commits a small file.
func WriteFile(ctx context.Context, v Vault, name string, contents []byte) error {
	w, err := v.Create(ctx, name)
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := w.Write(contents); err != nil {
		return err
	}
	return w.Commit()
}

// ReadFile reads a small file.
func ReadFile(ctx context.Context, v Vault, name string) ([]byte, error) {
	r, err := v.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	contents, err := io.ReadAll(r)
	return contents, errors.Join(err, r.Close())
}

// CopyIn copies the files in dir, but not its folders, to prefix/NAME. It makes
// hard links where it can, so neither copy may be changed in place afterwards.
func CopyIn(ctx context.Context, v Vault, prefix, dir string) error {
	local, err := openFolder(dir)
	if err != nil {
		return err
	}
	return copyFolder(ctx, v, prefix, local, "")
}

// CopyOut is the reverse of CopyIn. It creates dir if need be. For both, to find no file is fs.ErrNotExist.
func CopyOut(ctx context.Context, v Vault, prefix, dir string) error {
	local, err := openFolder(dir)
	if err != nil {
		return err
	}
	return copyFolder(ctx, local, "", v, prefix)
}

func copyFolder(ctx context.Context, to Vault, toDir string, from Vault, fromDir string) error {
	if fromDir != "" {
		fromDir = strings.TrimSuffix(fromDir, "/") + "/"
	}
	names, err := from.List(ctx, fromDir)
	if err != nil {
		return err
	}
	copied := 0
	for _, name := range names {
		if base := name[len(fromDir):]; !strings.Contains(base, "/") && !IsUnfinished(base) {
			if err := copyFile(ctx, to, path.Join(toDir, base), from, name); err != nil {
				return err
			}
			copied++
		}
	}
	if copied == 0 {
		return &fs.PathError{Op: "copy", Path: from.String() + "/" + fromDir, Err: fs.ErrNotExist}
	}
	return nil
}

func copyFile(ctx context.Context, to Vault, toName string, from Vault, fromName string) error {
	target, _ := to.(*folder)
	if source, _ := from.(*folder); source != nil && target != nil {
		if w, err := target.link(ctx, toName, source.path(fromName)); err == nil {
			return w.Commit()
		}
	}
	r, err := from.Open(ctx, fromName)
	if err != nil {
		return err
	}
	defer r.Close()
	w, err := to.Create(ctx, toName)
	if err != nil {
		return err
	}
	defer w.Abort()
	// Hidden, a file's WriteTo cannot pass over the buffer.
	if _, err := io.CopyBuffer(w, struct{ io.Reader }{r}, make([]byte, 1<<20)); err != nil {
		return err
	}
	return w.Commit()
}
