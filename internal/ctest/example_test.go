//go:build ctest

package ctest

import (
	"bufio"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// startServer runs the installed command, and returns its address.
func startServer(t *testing.T) string {
	cmd := command(t, filepath.Join(prefix, "bin/gradmesh"), "pserver", "--listen", "127.0.0.1:0")
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
	line, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on"))
}

func TestRegressionExample(t *testing.T) {
	regression := build(t, "cc -std=c99 "+warnings+" "+sanitize+" "+root+"/examples/c-regression/regression.c", "--cflags --libs")
	for _, workers := range []int{1, 2} {
		address, dir := startServer(t), filepath.Join(t.TempDir(), "model")
		outputs := make([]string, workers)
		var processes errgroup.Group
		for rank := range workers {
			cmd := command(t, regression, address, dir, fmt.Sprint(rank), fmt.Sprint(workers))
			processes.Go(func() error {
				out, err := cmd.CombinedOutput()
				outputs[rank] = string(out)
				return err
			})
		}
		if err := processes.Wait(); err != nil {
			t.Fatal(err, outputs)
		}
		if n := strings.Count(strings.Join(outputs, ""), "chosen"); n != 1 {
			t.Errorf("%d of %d workers were chosen: %q", n, workers, outputs)
		}
		inspected := output(t, command(t, filepath.Join(prefix, "bin/gradmesh"), "inspect", dir))
		for _, out := range outputs {
			var w [4]float64
			var digest string
			_, err := fmt.Sscanf(strings.TrimPrefix(out, "chosen to initialise\n"), "weights %f %f %f, bias %f\nsaved %s", &w[0], &w[1], &w[2], &w[3], &digest)
			check(t, err)
			if off := math.Abs(w[0]-2) + math.Abs(w[1]+3) + math.Abs(w[2]-0.5) + math.Abs(w[3]-4); !(off < 0.05) || !strings.Contains(inspected, digest) {
				t.Errorf("%d workers: %s\nand the folder has %s", workers, out, inspected)
			}
		}
	}
}
