package main

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/optim"
)

// setUpNetwork gives a script two free addresses, and a certificate with its key and authority.
func setUpNetwork(t *testing.T, env *testscript.Env) error {
	env.Setenv("ADDRESS1", testnet.Reserve(t))
	env.Setenv("ADDRESS2", testnet.Reserve(t))
	authority := testnet.NewAuthority()
	cert, key := authority.Issue()
	write := func(name string, pem []byte) error { return os.WriteFile(filepath.Join(env.WorkDir, name), pem, 0o600) }
	return errors.Join(write("ca.pem", authority.PEM()), write("cert.pem", cert), write("key.pem", key))
}

// pushOnce is a worker that has something to report.
func pushOnce(ctx context.Context, target string) error {
	c, err := gradmesh.Open(ctx, target, gradmesh.Options{})
	if err != nil {
		return err
	}
	c.Record(gradmesh.Work{Steps: 3, Examples: 1500, Data: time.Second, Forward: 2 * time.Second, Backward: 3 * time.Second})
	table, err := c.Table(ctx, "rows", gradmesh.TableSpec{Dim: 1, Optimizer: optim.New(optim.SGD, 1)})
	if err == nil {
		err = table.Push(ctx, []gradmesh.ID{1, 2, 3, 4, 5, 6, 7, 8}, make([]float32, 8))
	}
	return errors.Join(err, c.Close())
}

func TestAChildServerLeavesTerminalSignalsToItsParent(t *testing.T) {
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), "gradmesh", "pserver", "--child", "--listen", "127.0.0.1:0")
	cmd.Stderr = &log
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT} {
		err = errors.Join(err, cmd.Process.Signal(signal))
	}
	err = errors.Join(err, pushOnce(t.Context(), strings.TrimPrefix(line, "listening on ")), stdin.Close(), cmd.Wait())
	if err != nil || log.Len() > 0 {
		t.Errorf("%v\n%s", err, &log)
	}
}
