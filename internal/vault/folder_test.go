package vault_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/internal/vault/vaulttest"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestFolder(t *testing.T) {
	vaulttest.Conform(t, func(t *testing.T) vault.Vault {
		return must(vault.Open(t.Context(), filepath.Join(t.TempDir(), "not", "yet")))
	})
}

func TestMemory(t *testing.T) {
	vaulttest.Conform(t, func(*testing.T) vault.Vault { return &vaulttest.Faulty{Vault: vaulttest.InMemory()} })
}

func TestWhatADeadWriterLeftCanBeRemoved(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	v := must(vault.Open(ctx, dir))
	w := must(v.Create(ctx, "a/b/c"))
	names := must(v.List(ctx, "a/"))
	if len(names) != 1 || !vault.IsUnfinished(names[0]) {
		t.Fatalf("listed %q", names)
	}
	check(v.Remove(ctx, names[0]))
	if w.Commit() == nil {
		t.Error("the writer woke up, and committed")
	}
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestCopiesBetweenFoldersAreLinks(t *testing.T) {
	ctx, in, kept, out := t.Context(), t.TempDir(), t.TempDir(), t.TempDir()
	check(os.WriteFile(filepath.Join(in, "a"), []byte("a"), 0o666))
	v := must(vault.Open(ctx, kept))
	check(errors.Join(vault.CopyIn(ctx, v, "best", in), vault.CopyOut(ctx, v, "best", out)))
	if !os.SameFile(must(os.Stat(filepath.Join(in, "a"))), must(os.Stat(filepath.Join(out, "a")))) {
		t.Error("the bytes were copied")
	}
}

func TestAFileIsNoVault(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	check(os.WriteFile(path, nil, 0o666))
	if _, err := vault.Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), path+" is a file") {
		t.Error(err)
	}
}

func TestEveryFaultLeavesAWholeFile(t *testing.T) {
	ctx, seen := t.Context(), map[string]int{}
	for at := int64(1); ; at++ {
		v := &vaulttest.Faulty{Vault: must(vault.Open(ctx, t.TempDir())), At: at}
		check(vault.WriteFile(ctx, v.Vault, "a", []byte("old")))
		err := vault.WriteFile(ctx, v, "a", []byte("new"))
		if (err != nil) != v.Fired() || at == 2 && !errors.Is(err, syscall.ENOSPC) || len(must(v.Vault.List(ctx, ""))) != 1 {
			t.Fatalf("operation %d: %v", at, err)
		} else if err == nil {
			break
		}
		seen[string(must(vault.ReadFile(ctx, v.Vault, "a")))]++
	}
	if len(seen) != 2 || seen["old"] != 3 || seen["new"] != 1 {
		t.Errorf("found %v", seen)
	}
}
