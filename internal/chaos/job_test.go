//go:build chaos && linux

package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The job has all the state that a recovery can get wrong: tables whose idle
// steps are replayed, Adam's moments, shuffled epochs with a short last batch,
// and validations that cut the rate and pick the model.
const jobFile = `
data: {train: train.csv, valid: valid.csv}
features: {label: y, categorical: [user, item], numeric: [x]}
model: {preset: deepfm, dim: 4, hidden: [8]}
training: {seed: 3, batch: 64, lanes: 4, epochs: 4, validate_every: 18, cut_after: 1, cut_factor: 0.8, stop_after: 30}
tables: {optimizer: {rule: adam, lr: 0.001}, idle: replay}
tensors: {optimizer: {rule: adam, lr: 0.04}}
`

// writeJob returns the path of the job file.
func writeJob(t *testing.T, rows int) string {
	dir := t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	for _, file := range []struct {
		name string
		rows int
	}{{"train.csv", rows}, {"valid.csv", 300}} {
		var text bytes.Buffer
		fmt.Fprintln(&text, "user,item,x,y")
		for range file.rows {
			user, item, x := random.IntN(1+random.IntN(400)), random.IntN(60), random.IntN(100)
			y := 0
			if 12*(user%5)+10*(item%4)+15*((user+item)%2)+x/4 > 40+random.IntN(50) {
				y = 1
			}
			fmt.Fprintf(&text, "u%d,i%d,%d,%d\n", user, item, x, y)
		}
		check(t, os.WriteFile(filepath.Join(dir, file.name), text.Bytes(), 0o600))
	}
	path := filepath.Join(dir, "job.yaml")
	check(t, os.WriteFile(path, []byte(jobFile), 0o600))
	return path
}

// A model is what `gradmesh inspect` says of one.
type model struct {
	Digest   string
	Step     uint64
	Examples int64
}

func inspect(t *testing.T, dir string) (m model) {
	t.Helper()
	check(t, json.Unmarshal(output(t, dir, "inspect", "out", "--json"), &m))
	if m.Digest == "" || m.Step == 0 || m.Examples == 0 {
		t.Fatalf("the model is %+v", m)
	}
	return m
}

func output(t *testing.T, dir string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := command(dir, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("gradmesh %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return out
}

// reference trains in one process, on one thread.
func reference(t *testing.T, job string, args ...string) model {
	dir := t.TempDir()
	output(t, dir, append([]string{"train", job, "--out", "out", "--threads", "1"}, args...)...)
	return inspect(t, dir)
}
