package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/testnet"
)

type process struct {
	*exec.Cmd
	output *bufio.Reader // both streams
}

// start returns once the process has written its first line.
func start(t *testing.T, path string, args ...string) process {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), "GRADMESH_TOKEN=the token of this test")
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p := process{cmd, bufio.NewReader(pipe)}
	if _, err := p.output.Peek(1); err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return p
}

// finish requires exit status 0, and returns the output.
func (p process) finish(t *testing.T) []byte {
	output, _ := io.ReadAll(p.output)
	if err := p.Wait(); err != nil {
		t.Fatalf("%v: %v\n%s", p.Cmd, err, output)
	}
	return output
}

// digest requires a worker to have learnt, and returns its digest.
func (p process) digest(t *testing.T) (digest string) {
	output := p.finish(t)
	var loss float64
	// Knowing only the mean rating would give a loss of 4/3.
	ending := output[max(bytes.LastIndex(output, []byte("loss")), 0):]
	if _, err := fmt.Sscanf(string(ending), "loss %f\ndigest %s", &loss, &digest); err != nil || !(loss < 0.05) {
		t.Fatalf("%v: %v\n%s", p.Cmd, err, output)
	}
	return digest
}

func TestProcessesStartedInAnyOrderTrainTheSameModel(t *testing.T) {
	bin := t.TempDir()
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", bin, ".", "../../cmd/gradmesh").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	ratings, gradmesh := filepath.Join(bin, "ratings"), filepath.Join(bin, "gradmesh")
	want := start(t, ratings).digest(t)

	// A digit starts the worker of that rank, and a letter a server.
	for _, order := range []string{"AB012", "210BA", "1B2A0"} {
		t.Run(order, func(t *testing.T) {
			addresses := []string{testnet.Reserve(t), testnet.Reserve(t)}
			var servers, workers []process
			for _, who := range order {
				if who >= 'A' {
					servers = append(servers, start(t, gradmesh, "pserver", "--listen", addresses[who-'A']))
				} else {
					workers = append(workers, start(t, ratings, "--servers", strings.Join(addresses, ","), "--workers=3", "--rank", string(who)))
				}
			}
			for _, w := range workers {
				if got := w.digest(t); got != want {
					t.Errorf("%v: the digest is %s, and %s in one process", w.Cmd, got, want)
				}
			}
			again := start(t, ratings, "--servers", strings.Join(addresses, ","))
			if output, _ := io.ReadAll(again.output); again.Wait() == nil || !bytes.Contains(output, []byte("an earlier run")) {
				t.Errorf("a second run on the same servers wrote:\n%s", output)
			}
			for _, s := range servers {
				if err := s.Process.Signal(syscall.SIGTERM); err != nil {
					t.Fatal(err)
				}
				s.finish(t)
			}
		})
	}
}
