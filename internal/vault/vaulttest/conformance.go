package vaulttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/gradmesh/gradmesh/internal/vault"
)

// Conform tests that vaults keep the promises of their interface. Each that open returns is empty.
func Conform(t *testing.T, open func(*testing.T) vault.Vault) {
	for name, test := range map[string]func(subject){
		"AFileAppearsAtCommit":         appearsAtCommit,
		"AnAbortedFileLeavesTheOld":    abortLeavesTheOld,
		"FilesOfAnySizeComeBack":       anySize,
		"ListGoesByPrefix":             listByPrefix,
		"NoNameLeadsOutside":           noNameLeadsOutside,
		"WritersAndRemoversCanOverlap": overlap,
		"AFolderIsCopiedInAndOut":      copyInAndOut,
	} {
		t.Run(name, func(t *testing.T) {
			s := subject{t, open(t), t.Context()}
			test(s)
			s.must(s.v.Close())
		})
	}
}

type subject struct {
	*testing.T
	v   vault.Vault
	ctx context.Context
}

func (s subject) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s subject) wantFile(name string, want []byte) {
	s.Helper()
	r, err := s.v.Open(s.ctx, name)
	s.must(err)
	got, err := io.ReadAll(r)
	if s.must(errors.Join(err, r.Close())); !bytes.Equal(got, want) || r.Size() != int64(len(want)) {
		s.Fatalf("%s has %d bytes and size %d, which are not the %d written", name, len(got), r.Size(), len(want))
	}
}

func (s subject) wantNames(prefix string, want ...string) {
	s.Helper()
	got, err := s.v.List(s.ctx, prefix)
	if s.must(err); !slices.Equal(got, want) {
		s.Fatalf("under %q: got %q, want %q", prefix, got, want)
	}
}

func (s subject) start(ctx context.Context, name string, contents []byte) vault.Writer {
	w, err := s.v.Create(ctx, name)
	s.must(err)
	_, err = w.Write(contents)
	s.must(err)
	return w
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b) // cannot fail
	return b
}

// large takes several parts in a bucket.
const large = 40<<20 + 3

func appearsAtCommit(s subject) {
	w := s.start(s.ctx, "a/b/c", []byte("new"))
	if _, err := s.v.Open(s.ctx, "a/b/c"); !errors.Is(err, fs.ErrNotExist) {
		s.Fatalf("before Commit: %v", err)
	}
	s.must(w.Commit())
	w.Abort()
	s.wantFile("a/b/c", []byte("new"))
	s.must(vault.WriteFile(s.ctx, s.v, "a/b/c", []byte("newer")))
	s.wantFile("a/b/c", []byte("newer"))
	for range 2 {
		s.must(s.v.Remove(s.ctx, "a/b/c"))
		s.wantNames("")
	}
}

func abortLeavesTheOld(s subject) {
	s.must(vault.WriteFile(s.ctx, s.v, "a", []byte("old")))
	for _, size := range []int{0, 5, large} {
		w := s.start(s.ctx, "a", noise(size))
		if w.Abort(); w.Commit() == nil {
			s.Fatal("an aborted file was committed")
		}
		ctx, cancel := context.WithCancel(s.ctx)
		w = s.start(ctx, "a", noise(size))
		cancel()
		if err := w.Commit(); !errors.Is(err, context.Canceled) {
			s.Fatalf("Commit after its context has ended: %v", err)
		}
		s.wantFile("a", []byte("old"))
		s.wantNames("", "a")
	}
}

func anySize(s subject) {
	for _, size := range []int{0, 1, 70_000, large} {
		contents := noise(size)
		w := s.start(s.ctx, "a b+c%d", nil)
		for piece := range slices.Chunk(contents, 3<<20+1) {
			_, err := w.Write(piece)
			s.must(err)
		}
		s.must(w.Commit())
		s.wantFile("a b+c%d", contents)
	}
}

func listByPrefix(s subject) {
	s.wantNames("")
	all := []string{"a-b", "a/b", "a/c/d", "ab/c", "b"}
	for _, name := range all {
		s.must(vault.WriteFile(s.ctx, s.v, name, nil))
	}
	s.wantNames("", all...)
	s.wantNames("a", all[:4]...)
	s.wantNames("a/", all[1:3]...)
	s.wantNames("a/c/d", all[2])
	s.wantNames("b/")
	s.wantNames("../")
}

func noNameLeadsOutside(s subject) {
	for _, name := range []string{"", ".", "../a", "/a", "a/../../b", "a/"} {
		_, errCreate := s.v.Create(s.ctx, name)
		_, errOpen := s.v.Open(s.ctx, name)
		for _, err := range []error{errCreate, errOpen, s.v.Remove(s.ctx, name)} {
			if !errors.Is(err, fs.ErrInvalid) {
				s.Errorf("%q: %v", name, err)
			}
		}
	}
}

func overlap(s subject) {
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			name := fmt.Sprint("a/b/", i)
			for range 10 {
				errWrite := vault.WriteFile(s.ctx, s.v, name, []byte(name))
				_, errList := s.v.List(s.ctx, "")
				if err := errors.Join(errWrite, errList, s.v.Remove(s.ctx, name)); err != nil {
					s.Error(err)
				}
			}
		})
	}
	writers.Wait()
	s.wantNames("")
}

func copyInAndOut(s subject) {
	in, out := s.TempDir(), filepath.Join(s.TempDir(), "new", "out")
	s.must(os.Mkdir(filepath.Join(in, "inner"), 0o777))
	for _, name := range []string{"a", "b", "inner/c"} {
		s.must(os.WriteFile(filepath.Join(in, name), []byte(name), 0o666))
	}
	s.must(vault.WriteFile(s.ctx, s.v, "best2/other", nil))
	for range 2 {
		s.must(vault.CopyIn(s.ctx, s.v, "best", in))
		s.wantNames("best/", "best/a", "best/b")
	}
	s.must(os.RemoveAll(in))
	s.must(vault.CopyOut(s.ctx, s.v, "best", out))
	if err := vault.CopyOut(s.ctx, s.v, "worst", out); !errors.Is(err, fs.ErrNotExist) {
		s.Errorf("copying nothing: %v", err)
	}
	copied, err := vault.Open(s.ctx, out)
	s.must(err)
	s.v = copied
	s.wantNames("", "a", "b")
	s.wantFile("b", []byte("b"))
}
