package gradmesh_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// checkpointOne was written from sample. Neither may ever change.
const checkpointOne = "testdata/checkpoints1"

func checkpointsIn(dir string) gradmesh.Options {
	return gradmesh.Options{Checkpoints: gradmesh.Checkpoints{Dir: dir}}
}

func namesIn(dir string) (names []string) {
	for _, e := range must(os.ReadDir(dir)) {
		names = append(names, e.Name())
	}
	return names
}

func TestCheckpointFormatOneStaysReadable(t *testing.T) {
	c, want := embedded.open(t, checkpointsIn(checkpointOne)), sample(t, embedded)
	if step, meta, ok := c.Restored(); !ok || step != 3 || !bytes.Equal(meta, sampleMeta) {
		t.Errorf("restored %v: step %d, meta %s", ok, step, meta)
	}
	// A saved model's manifest has the checksums of the state too.
	var manifests [][]byte
	for _, c := range []*gradmesh.Client{c, want} {
		dir := t.TempDir()
		must(c.Save(ctx, dir, nil))
		manifests = append(manifests, must(os.ReadFile(filepath.Join(dir, "manifest.json"))))
	}
	if !bytes.Equal(manifests[0], manifests[1]) {
		t.Errorf("got %s, want %s", manifests[0], manifests[1])
	}
	dir := filepath.Join(checkpointOne, "00000001-step-3")
	if info := must(gradmesh.Inspect(dir)); info.Step != 3 || info.Digest != "" || info.Parameters[3].Rows != 4 || !bytes.Equal(info.Meta, sampleMeta) {
		t.Errorf("got %+v", info)
	}
	wantError(t, errorOf(want.Load(ctx, dir)), gradmesh.ErrUnsupported, "checkpoint")
}

// trainSteps takes the steps [from, to) of a fixed job, and calls before ahead of each.
func trainSteps(t *testing.T, c *gradmesh.Client, from, to uint64, before func(step uint64)) {
	items := must(c.Table(ctx, "items", gradmesh.TableSpec{Dim: 2, Rows: 12, Init: normal, Optimizer: optim.New(optim.Adam, 0.1)}))
	w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{4}, Optimizer: optim.New(optim.Adagrad, 0.1)}))
	for step := from; step < to; step++ {
		before(step)
		r := rand.New(rand.NewPCG(step, 0))
		grads := []float32{r.Float32(), r.Float32(), r.Float32(), r.Float32()}
		items.StartPush(ctx, []gradmesh.ID{r.Uint64N(12), r.Uint64N(12)}, grads)
		w.StartPush(ctx, grads)
	}
	check(t, c.Flush(ctx))
}

// checkpointed returns a folder with the last two of four checkpoints of a job of 20 steps, and the job's digest.
func checkpointed(t *testing.T) (dir, digest string) {
	dir = filepath.Join(t.TempDir(), "new")
	c := embedded.open(t, checkpointsIn(dir))
	if _, _, ok := c.Restored(); ok || !must(c.BeginInit(ctx)) {
		t.Error("an empty folder has been restored")
	}
	check(t, c.FinishInit(ctx))
	trainSteps(t, c, 0, 20, func(step uint64) {
		if step%5 == 4 {
			c.StartCheckpoint(ctx, json.RawMessage(fmt.Sprintf(`{"at": %d}`, step)))
		}
	})
	digest = must(c.Digest(ctx))
	check(t, c.Close())
	return dir, digest
}

func TestTrainingGoesOnExactlyFromACheckpoint(t *testing.T) {
	dir, digest := checkpointed(t)
	if got := namesIn(dir); !slices.Equal(got, []string{"00000003-step-14", "00000004-step-19"}) {
		t.Fatalf("the folder has %v", got)
	}
	for from, want := range map[string]uint64{"": 19, "00000003-step-14": 14} {
		c := embedded.open(t, gradmesh.Options{Checkpoints: gradmesh.Checkpoints{Dir: dir, From: from}})
		step, meta, ok := c.Restored()
		if !ok || step != want || string(meta) != fmt.Sprintf(`{"at":%d}`, want) || must(c.BeginInit(ctx)) {
			t.Fatalf("restored %v: step %d, meta %s", ok, step, meta)
		}
		if trainSteps(t, c, step, 20, func(uint64) {}); must(c.Digest(ctx)) != digest {
			t.Errorf("from step %d the digest differs", step)
		}
	}
}

func TestADamagedCheckpointIsNamedAndTheOneBeforeOffered(t *testing.T) {
	dir, _ := checkpointed(t)
	last := filepath.Join(dir, "00000004-step-19")
	for _, name := range namesIn(last) {
		path := filepath.Join(last, name)
		sound := must(os.ReadFile(path))
		damaged := slices.Clone(sound)
		damaged[len(damaged)-3] ^= 1
		check(t, os.WriteFile(path, damaged, 0o666))
		wantError(t, errorOf(gradmesh.Open(ctx, "", checkpointsIn(dir))), gradmesh.ErrCorrupt, "00000004-step-19/"+name, "--resume-from 00000003-step-14")
		wantError(t, errorOf(gradmesh.Inspect(last)), gradmesh.ErrCorrupt, name)
		check(t, os.WriteFile(path, sound, 0o666))
	}
	// One that has been passed over does not count as kept.
	c := embedded.open(t, gradmesh.Options{Checkpoints: gradmesh.Checkpoints{Dir: dir, From: "00000003-step-14"}})
	check(t, c.Checkpoint(ctx, nil))
	if got := namesIn(dir); !slices.Equal(got, []string{"00000003-step-14", "00000005-step-14"}) {
		t.Errorf("the folder has %v", got)
	}
}

func TestACheckpointThatFailsLeavesTheStoreAsItWas(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "checkpoints")
	c := embedded.open(t, checkpointsIn(dir))
	trainSteps(t, c, 0, 2, func(uint64) {})
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, c.Checkpoint(cancelled, nil), context.Canceled)
	wantError(t, c.Checkpoint(ctx, json.RawMessage("{")), gradmesh.ErrInvalid, "not JSON")
	check(t, os.WriteFile(dir, nil, 0o666))
	if <-c.StartCheckpoint(ctx, nil).Done(); c.Flush(ctx) == nil {
		t.Error("nobody heard that a file is in the folder's place")
	}
	check(t, os.Remove(dir))
	check(t, c.Checkpoint(ctx, nil))
	check(t, c.Close())
	wantError(t, c.Checkpoint(ctx, nil), gradmesh.ErrClosed)
}

func TestBadCheckpointSettingsAreRefused(t *testing.T) {
	open := func(target string, o gradmesh.Checkpoints) error {
		return errorOf(gradmesh.Open(ctx, target, gradmesh.Options{Checkpoints: o}))
	}
	wantError(t, open("", gradmesh.Checkpoints{Keep: 1}), gradmesh.ErrInvalid, "no folder")
	wantError(t, open("", gradmesh.Checkpoints{Dir: t.TempDir(), Keep: -1}), gradmesh.ErrInvalid, "keep")
	wantError(t, open("", gradmesh.Checkpoints{Dir: checkpointOne, From: "last"}), gradmesh.ErrNotFound, `"last"`)
	wantError(t, open(layout(1).start(t), gradmesh.Checkpoints{Dir: t.TempDir()}), gradmesh.ErrInvalid, "embedded")
	wantError(t, embedded.open(t, gradmesh.Options{}).Checkpoint(ctx, nil), gradmesh.ErrUnsupported, "no folder")
}
