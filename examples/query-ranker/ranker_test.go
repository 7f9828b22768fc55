package ranker

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/etcd/etcdtest"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/train"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// small writes the job with a small vocabulary, on enough rows for a short last batch.
func small(t *testing.T) (path string) {
	const vocabulary, rows = 997, 230
	dir, text := t.TempDir(), must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("query-pairs.tsv.gz")))))))
	head := strings.Join(strings.SplitAfter(string(text), "\n")[:1+rows], "")
	head = regexp.MustCompile(`\b\d{4,}`).ReplaceAllStringFunc(head, func(id string) string { return strconv.Itoa(must(strconv.Atoi(id)) % vocabulary) })
	changed := strings.NewReplacer("1451594", strconv.Itoa(vocabulary), ".tsv.gz", ".tsv").Replace(string(must(os.ReadFile("job.yaml"))))
	must(0, os.WriteFile(filepath.Join(dir, "query-pairs.tsv"), []byte(head), 0o666))
	must(0, os.WriteFile(filepath.Join(dir, "job.yaml"), []byte(changed), 0o666))
	return filepath.Join(dir, "job.yaml")
}

func TestOneDigestOnEveryLayout(t *testing.T) {
	path, rules := small(t), map[string]string{}
	for _, rule := range []string{"{rule: sgd, lr: 0.5}", "{rule: sgd, lr: 0.1, momentum: 0.9}", "{rule: sgd, lr: 0.1, momentum: 0.9, l2: 0.01}"} {
		want := ""
		for _, storage := range []string{job.Sparse, job.Dense} {
			for _, servers := range []int{0, 5} {
				for _, workers := range []int{1, 2} {
					for _, devices := range []string{"cpu:0", "cpu:0,cpu:1,cpu:2"} {
						j := must(job.Load(path))
						for key, value := range map[string]string{"tables.optimizer": rule, "tensors.optimizer": rule, "tables.storage": storage, "placement": "auto"} {
							must(0, j.Set(key, value))
						}
						var log strings.Builder
						o := train.Options{Out: t.TempDir(), Threads: 2, Servers: servers, Workers: workers, Device: devices, Console: monitor.New(&log)}
						if servers > 0 || workers > 1 {
							o.Cluster, o.Hosts = etcdtest.URL(t), true
						}
						s := must(train.Run(t.Context(), j, o))
						layout := fmt.Sprintf("%s, %s, %d servers, %d workers, %s", rule, storage, servers, workers, devices)
						if want == "" {
							want, rules[s.Digest] = s.Digest, rule
						}
						if s.Digest != want || s.Steps != 3 {
							t.Errorf("%s: digest %s after %d steps, want %s", layout, s.Digest, s.Steps, want)
						}
						if strings.Count(log.String(), "\ncpu:") != strings.Count(devices, "cpu:") {
							t.Errorf("%s: not every device has layers:\n%s", layout, &log)
						}
					}
				}
			}
		}
	}
	if len(rules) != 3 {
		t.Errorf("three rules gave the digests %v", rules)
	}
}
