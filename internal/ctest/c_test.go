//go:build ctest

// Package ctest installs the C library, builds the programs in testdata and the C
// example against it, and gives them servers. `make test-c` runs it.
package ctest

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

const (
	root     = "../.."
	warnings = "-Wall -Wextra -pedantic -Werror"
	sanitize = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
)

// prefix is where the library is installed.
var prefix string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gradmesh")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	// As a package would be: staged in one place, and then moved to its own.
	stage := filepath.Join(dir, "stage")
	prefix = filepath.Join(dir, "it's a prefix")
	if out, err := exec.Command("make", "-C", root, "install", "DESTDIR="+stage, "PREFIX="+prefix).CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, out)
	}
	if err := errors.Join(
		os.Rename(stage+prefix, prefix),
		os.Setenv("PKG_CONFIG_PATH", filepath.Join(prefix, "lib/pkgconfig")),
		os.Setenv("LD_LIBRARY_PATH", filepath.Join(prefix, "lib")),
		os.Setenv("ASAN_OPTIONS", "detect_leaks=1"),
		os.Unsetenv("GRADMESH_TOKEN"), os.Unsetenv("GRADMESH_TOKEN_FILE"),
	); err != nil {
		log.Panic(err)
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command returns one that is killed if it hangs.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, name, args...)
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// build runs a compiler's command line, with pkg-config's answer to a question after it.
func build(t *testing.T, line, question string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	flags := output(t, command(t, "pkg-config", append(strings.Fields(question), "gradmesh")...))
	output(t, command(t, "sh", "-c", line+` -o "$0" `+flags, program))
	return program
}

func listen(t *testing.T, o pserver.Options) *pserver.Server {
	t.Helper()
	s, err := pserver.Listen("127.0.0.1:0", o)
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// A place is where a test's parameters are. It readies the test's folder, and returns its target.
type place func(t *testing.T, dir string) string

func embedded(*testing.T, string) string { return "" }

func servers(t *testing.T, _ string) string {
	return listen(t, pserver.Options{}).Addr() + "," + listen(t, pserver.Options{}).Addr()
}

func absent(t *testing.T, _ string) string { return testnet.Reserve(t) }

func secure(t *testing.T, dir string) string {
	const token = "0123456789012345678901234567890123"
	authority := testnet.NewAuthority()
	cert, key := authority.Issue()
	for name, content := range map[string][]byte{"token": []byte(token + "\n"), "ca.pem": authority.PEM(), "cert.pem": cert, "key.pem": key} {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return listen(t, pserver.Options{Token: token, TLS: authority.Mutual()}).Addr()
}

func dying(t *testing.T, _ string) string {
	s := listen(t, pserver.Options{})
	c, err := gradmesh.Open(t.Context(), s.Addr(), gradmesh.Options{})
	check(t, err)
	go func() {
		defer c.Close()
		for {
			if _, err := c.Find(t.Context(), "ready"); !errors.Is(err, gradmesh.ErrNotFound) {
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(100 * time.Millisecond) // so that it is most likely in a push
		s.Close()
	}()
	return s.Addr()
}

func besideAModel(t *testing.T, dir string) string {
	check(t, os.CopyFS(filepath.Join(dir, "binary"), os.DirFS(root+"/model/testdata/format1")))
	return ""
}

// placesOf goes by the first word of a test's name.
func placesOf(name string) map[string]place {
	word, _, _ := strings.Cut(name, "_")
	special := map[string]place{"servers": servers, "caught": servers, "absent": absent, "secure": secure, "dying": dying, "cluster": inACluster, "alone": embedded, "model": besideAModel}
	if p, ok := special[word]; ok {
		return map[string]place{word: p}
	}
	return map[string]place{"embedded": embedded, "servers": servers}
}

// caught has what ends each of the programs that must not get away with what they do.
var caught = map[string]string{
	"caught_using_a_buffer_that_was_taken_back": "unexpected fault address",
	"caught_leaking":                  "LeakSanitizer: detected memory leaks",
	"caught_reading_an_old_error":     "AddressSanitizer: heap-use-after-free",
	"caught_writing_to_a_closed_pipe": "signal: broken pipe",
}

func TestC(t *testing.T) {
	tests := build(t, "cc -std=c99 -D_DEFAULT_SOURCE "+warnings+" "+sanitize+" testdata/*.c -pthread -lm", "--cflags --libs")
	names := strings.Fields(output(t, command(t, tests)))
	for name := range caught {
		if !slices.Contains(names, name) {
			t.Errorf("no test %s among %v", name, names)
		}
	}
	for _, name := range names {
		for where, ready := range placesOf(name) {
			t.Run(name+"/"+where, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				cmd := command(t, tests, name, ready(t, dir))
				cmd.Dir = dir
				out, err := cmd.CombinedOutput()
				if want := caught[name]; (err != nil || len(out) > 0) != (want != "") || !strings.Contains(fmt.Sprint(string(out), err), want) {
					t.Errorf("ended with %v, want %q:\n%s", err, want, out)
				}
			})
		}
	}
}

func TestLoadingFromCPlusPlus(t *testing.T) {
	loader := build(t, "c++ -std=c++11 "+warnings+" "+sanitize+" testdata/loader.cc -ldl", "--cflags")
	c, err := gradmesh.Open(t.Context(), "", gradmesh.Options{})
	check(t, err)
	defer c.Close()
	_, err = c.Tensor(t.Context(), "w", gradmesh.TensorSpec{
		Shape: []int{1000}, Optimizer: optim.Config{Rule: optim.SGD}, Init: gradmesh.Init{Kind: gradmesh.Normal, Mean: 0.1, Std: 0.3},
	})
	check(t, err)
	want, err := c.Digest(t.Context())
	check(t, err)
	if got := output(t, command(t, loader, "libgradmesh.so.1")); got != want+"\n" {
		t.Errorf("got %s, want Go's digest %s", got, want)
	}
}

func TestTheLibraryExportsWhatTheHeaderDeclares(t *testing.T) {
	header, err := os.ReadFile(filepath.Join(prefix, "include/gradmesh.h"))
	check(t, err)
	var declared, exported []string
	for _, m := range regexp.MustCompile(`(?m)^\w[\w *]*\b(gradmesh_\w+)\(`).FindAllSubmatch(header, -1) {
		declared = append(declared, string(m[1]))
	}
	library, err := elf.Open(filepath.Join(prefix, "lib/libgradmesh.so"))
	check(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	check(t, err)
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF {
			exported = append(exported, s.Name)
		}
	}
	slices.Sort(declared)
	if slices.Sort(exported); !slices.Equal(exported, declared) {
		t.Errorf("exported %v, declared %v", exported, declared)
	}
	if soname, err := library.DynString(elf.DT_SONAME); !slices.Equal(soname, []string{"libgradmesh.so.1"}) {
		t.Errorf("the soname is %v (%v)", soname, err)
	}
}
