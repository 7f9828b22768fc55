//go:build deploy

package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var adult = must(filepath.Abs("../examples/adult"))

// longJob takes enough steps for a test to disturb it several times.
var longJob = "data: {train: " + adult + `/train.csv.gz, holdout: none}
features: {label: income}
model: {preset: fm}
training: {epochs: 20, batch: 64, lanes: 4}
`

// workplace returns a folder with job.yaml and a copy of the launchers.
func workplace(t *testing.T) string {
	dir := t.TempDir()
	check(os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(".")))
	write(dir, "job.yaml", longJob)
	return dir
}

// manual returns a shell that runs, in dir, one of the blocks that follow a heading of docs/cluster.md, and then some more.
func manual(dir, heading string, block int, more ...string) *exec.Cmd {
	_, text, _ := strings.Cut(string(must(os.ReadFile("../docs/cluster.md"))), "# "+heading+"\n")
	script := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(text, -1)[block][1]
	cmd := exec.Command("bash", "-ec", script+strings.Join(more, "\n"))
	cmd.Dir = dir
	return cmd
}

var knownLongDigest string

func longDigest(t *testing.T) string {
	if knownLongDigest == "" {
		knownLongDigest = reference(t, write(t.TempDir(), "job.yaml", longJob))
	}
	return knownLongDigest
}

func wantInOrder(t *testing.T, log string, parts ...string) {
	t.Helper()
	for rest, i := log, 0; i < len(parts); i++ {
		var found bool
		if _, rest, found = strings.Cut(rest, parts[i]); !found {
			t.Fatalf("want %q after %q in\n%s", parts[i], parts[:i], log)
		}
	}
}

func digest(t *testing.T, dir string) string {
	t.Helper()
	var model struct{ Digest string }
	if check(json.Unmarshal([]byte(run(t, "gradmesh inspect --json "+dir)), &model)); model.Digest == "" {
		t.Fatalf("%s has no digest", dir)
	}
	return model.Digest
}

// reference returns the digest that one process with one thread gets.
func reference(t *testing.T, job string) string {
	t.Helper()
	out := t.TempDir()
	run(t, "gradmesh train "+job+" --threads 1 --out "+out)
	return digest(t, out)
}

func wantDigest(t *testing.T, dir, want string) {
	t.Helper()
	if got := digest(t, dir); got != want {
		t.Errorf("the digest is %s, and that of one process %s", got, want)
	}
}
