//go:build linux && !nocuda

package cuda_test

import (
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/crew"
	"github.com/gradmesh/gradmesh/internal/device/cuda"
	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/etcd/etcdtest"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/train"
)

// sameDigestEverywhere requires the CPU's digest on one GPU and on two. With
// only one, it is named twice.
func sameDigestEverywhere(t *testing.T, digestOn func(devices string) string) {
	t.Helper()
	two := "cuda:0,cuda:0"
	if d, err := cuda.Open(1); err == nil {
		two = "cuda:0,cuda:1"
		cuda.Must(t, d.Close())
	}
	want := digestOn("cpu")
	t.Log("digest", want)
	for _, devices := range []string{"cuda", two} {
		if got := digestOn(devices); got != want {
			t.Errorf("the digest is %s on %s, but %s on the CPU", got, devices, want)
		}
	}
}

// adult returns the example's default job, a DeepFM. The stand-in and the
// sanitizer are slow, so they get a short one.
func adult(t *testing.T) *job.Job {
	j := new(job.Job)
	j.Data.Train, j.Features.Label = job.Paths{"../../../examples/adult/train.csv.gz"}, "income"
	if cuda.StandIn() == nil && !testing.Short() {
		return j
	}
	f, err := os.Open(j.Data.Train[0])
	cuda.Must(t, err)
	defer f.Close()
	z, err := gzip.NewReader(f)
	cuda.Must(t, err)
	text, err := io.ReadAll(z)
	cuda.Must(t, err)
	j.Data.Train[0] = filepath.Join(t.TempDir(), "head.csv")
	cuda.Must(t, os.WriteFile(j.Data.Train[0], []byte(strings.Join(strings.SplitAfter(string(text), "\n")[:600], "")), 0o666))
	j.Training.Epochs, j.Training.Lanes, j.Model.Hidden = new(1), new(2), []int{32, 16}
	return j
}

func trainAdult(t *testing.T, devices, out string) (*monitor.Summary, error) {
	return train.Run(t.Context(), adult(t), train.Options{Out: out, Threads: 4, Device: devices, Console: monitor.New(io.Discard)})
}

func TestDeepFMHasTheCPUsDigest(t *testing.T) {
	sameDigestEverywhere(t, func(devices string) string {
		summary, err := trainAdult(t, devices, filepath.Join(t.TempDir(), "model"))
		cuda.Must(t, err)
		return summary.Digest
	})
}

func TestWorkersOnAGPUHaveTheCPUsDigest(t *testing.T) {
	sameDigestEverywhere(t, func(devices string) string {
		summary, err := train.Run(t.Context(), adult(t), train.Options{
			Out: filepath.Join(t.TempDir(), "model"), Threads: 2, Workers: 2, Device: devices, Console: monitor.New(io.Discard),
			Cluster: etcdtest.URL(t), Hosts: true,
		})
		cuda.Must(t, err)
		return summary.Digest
	})
}

func TestHostLanesSpreadOverTheNamedGPUs(t *testing.T) {
	for devices, want := range map[string][2]bool{"cuda": {true, false}, "cuda:1": {false, true}, "cuda:0,cuda:1": {true, true}} {
		before := cuda.StandIn().Launches
		_, err := trainAdult(t, devices, filepath.Join(t.TempDir(), "model"))
		cuda.Must(t, err)
		if after := cuda.StandIn().Launches; want != [2]bool{after[0] > before[0], after[1] > before[1]} {
			t.Errorf("%s took the launches on each GPU from %v to %v", devices, before, after)
		}
	}
}

func TestHostUnusableDevicesTrainNothing(t *testing.T) {
	cuda.Pretend(t, &cuda.StandIn().MemoryBytes, 50_000)
	for devices, words := range map[string]string{
		"cuda":          "before training: cuda:0: too little GPU memory",
		"cuda:0,cuda:2": "cuda:2: no such GPU: this machine has 2",
		"gpu":           `unknown device "gpu"`,
		"cuda:":         "unknown device",
		"cuda:-1":       "unknown device",
		"cuda:0,":       "unknown device",
		"cuda:0,1":      "unknown device",
		"cpu,cuda":      "unknown device",
	} {
		out, handles := filepath.Join(t.TempDir(), "model"), cuda.StandIn().Handles
		_, err := trainAdult(t, devices, out)
		cuda.WantError(t, err, words)
		if _, wrongCall := errors.AsType[*job.Error](err); wrongCall != strings.HasPrefix(words, "unknown") {
			t.Errorf("%s: wrong call is %v", devices, wrongCall)
		}
		if _, err := os.Stat(out); !errors.Is(err, os.ErrNotExist) || cuda.StandIn().Handles != handles {
			t.Errorf("%s left a model or some of the GPU's memory", devices)
		}
	}
}

var generatedSpec = feature.Spec{Task: feature.Multiclass, Classes: []string{"a", "b", "c"}, Columns: []feature.Column{
	{Name: "user", Kind: feature.Categorical}, {Name: "item", Kind: feature.ID}, {Name: "price", Kind: feature.Numeric},
	{Name: "bag", Kind: feature.Bag}, {Name: "image", Kind: feature.Vector, Width: 5}, {Name: "history", Kind: feature.Sequence},
}}

func generatedBatch(r *rand.Rand, n int) *feature.Batch {
	b := &feature.Batch{N: n, Columns: make([]feature.Values, len(generatedSpec.Columns))}
	for e := range n {
		b.Labels, b.Weights = append(b.Labels, float32(r.IntN(3))), append(b.Weights, 0.5+r.Float32())
		b.Groups = append(b.Groups, uint64(e/7))
		for i, c := range generatedSpec.Columns {
			v, ids := &b.Columns[i], 1
			if c.Kind.Ragged() {
				ids = r.IntN(5)
				v.Offsets = append(v.Offsets[:e], int32(len(v.IDs)), int32(len(v.IDs)+ids))
			}
			for range ids {
				v.IDs, v.Weights = append(v.IDs, r.Uint64N(1+r.Uint64N(40))), append(v.Weights, 0.5+r.Float32())
			}
			for range max(1, c.Width) {
				v.Numbers = append(v.Numbers, float32(r.NormFloat64()))
			}
		}
	}
	return b
}

func TestEveryLayerHasTheCPUsDigest(t *testing.T) {
	j, err := job.Load("testdata/every_layer.yaml")
	cuda.Must(t, err)
	// Each ranking loss needs a last layer of its own.
	lasts := []nn.Layer{
		{Name: "groups", Type: "dense", Inputs: []string{"shifted"}, Units: 1},
		{Name: "towers", Type: "two_tower", Inputs: []string{"shifted", "scores"}},
	}
	_, types, _ := strings.Cut(nn.Check([]nn.Layer{{Name: "unknown"}}).Error(), "the types are ")
	for name := range strings.SplitSeq(types, ", ") {
		if !slices.ContainsFunc(slices.Concat(j.Model.Layers, lasts), func(l nn.Layer) bool { return l.Type == name }) {
			t.Errorf("the job has no layer of type %q", name)
		}
	}
	sameDigestOnGeneratedData(t, j, generatedSpec)
	for _, last := range lasts {
		j, err := job.Load("testdata/every_layer.yaml")
		cuda.Must(t, err)
		j.Model.Layers = append(j.Model.Layers, last)
		sameDigestOnGeneratedData(t, j, feature.Spec{Task: feature.Ranking, Label: "y", Group: "query", Columns: generatedSpec.Columns})
	}
}

func sameDigestOnGeneratedData(t *testing.T, j *job.Job, spec feature.Spec) {
	t.Helper()
	graph, err := j.Resolve(job.Facts{Spec: spec})
	cuda.Must(t, err)
	sameDigestEverywhere(t, func(name string) string {
		ctx, lanes, r := t.Context(), *j.Training.Lanes, rand.New(rand.NewPCG(1, 2))
		devices, err := crew.OpenDevices(name, 4, lanes)
		cuda.Must(t, err)
		defer func() { cuda.Must(t, devices.Close()) }()
		client, err := gradmesh.Open(ctx, "", gradmesh.Options{Lanes: lanes, Seed: j.Training.Seed})
		cuda.Must(t, err)
		defer client.Close()
		cuda.Must(t, engine.Declare(ctx, client, j, graph))
		e, err := engine.New(ctx, graph, client, devices)
		cuda.Must(t, err)
		// The short batch leaves some lanes, and some devices, with nothing.
		for step, n := range []int{300, 300, 2, 300} {
			_, err := e.Train(ctx, generatedBatch(r, n), engine.Step{Number: uint64(step), Lanes: lanes, RateScale: 1})
			cuda.Must(t, err)
		}
		digest, err := client.Digest(ctx)
		cuda.Must(t, err)
		return digest
	})
}
