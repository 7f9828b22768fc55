//go:build ctest

package ctest

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// inACluster runs three server processes. It drains one when the program makes the
// file "drain", kills another at "kill", and removes each file once the rest have taken over.
func inACluster(t *testing.T, dir string) string {
	members, err := etcd.Start("127.0.0.1:0", wire.Security{})
	check(t, err)
	t.Cleanup(func() { members.Close() })
	url := members.URL("job")
	board, err := cluster.Open(t.Context(), url, wire.Security{}, time.Minute)
	check(t, err)
	t.Cleanup(func() { board.Close() })

	var servers []*exec.Cmd
	for range 3 {
		s := command(t, filepath.Join(prefix, "bin/gradmesh"), "pserver", "--listen=127.0.0.1:0", "--cluster", url, "--checkpoint-dir", filepath.Join(dir, "checkpoints"))
		out, err := s.StdoutPipe()
		check(t, errors.Join(err, s.Start()))
		t.Cleanup(func() { _ = s.Wait() }) // the test's end has killed it
		if line, err := bufio.NewReader(out).ReadString('\n'); !strings.HasPrefix(line, "listening on") {
			t.Fatal(line, err)
		}
		servers = append(servers, s)
	}
	settle := func(servers int) error {
		_, err := board.Await(t.Context(), func(v *cluster.View) bool { return v.Plan.Phase == plan.Running && len(v.Plan.Servers) == servers })
		return err
	}
	check(t, settle(3))
	second := board.View().Servers[1].ID
	on := func(name string, act func() error, left int) {
		file := filepath.Join(dir, name)
		for _, err := os.Stat(file); err != nil && t.Context().Err() == nil; _, err = os.Stat(file) {
			time.Sleep(10 * time.Millisecond)
		}
		if err := errors.Join(act(), settle(left), os.Remove(file)); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	}
	go func() {
		on("drain", func() error { return servers[0].Process.Signal(syscall.SIGTERM) }, 2)
		// Evicting it saves waiting for its lease.
		on("kill", func() error { return errors.Join(servers[1].Process.Kill(), board.Evict(t.Context(), second)) }, 1)
	}()
	return url
}
