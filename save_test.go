package gradmesh_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// formatOne was saved from sample. Neither may ever change.
const formatOne = "testdata/format1"

// sample has each kind of parameter, array and first value.
func sample(t tb, on layout) *gradmesh.Client {
	c := on.open(t, gradmesh.Options{Seed: 42})
	items := must(c.Table(ctx, "items", gradmesh.TableSpec{Dim: 5, Init: normal, Optimizer: optim.New(optim.RowwiseAdagrad, 0.5)}))
	days := must(c.Table(ctx, "days", gradmesh.TableSpec{Dim: 1, Rows: 7, Init: normal, Optimizer: optim.Config{
		Rule: optim.Adam, LR: new(0.1), Decay: 0.1, Schedule: &optim.Schedule{Kind: optim.Cosine, Steps: 10},
	}}))
	w := must(c.Tensor(ctx, "dense/w", gradmesh.TensorSpec{
		Shape: []int{2, 1, 2}, Init: gradmesh.Init{Kind: gradmesh.Uniform, Low: -1, High: 1}, Optimizer: optim.New(optim.FTRL, 0.1),
	}))
	must(c.Table(ctx, "empty", gradmesh.TableSpec{Dim: 2, Optimizer: descend}))
	grads := []float32{1, -2, 3, 0, 0.5, -1, 2, 2, -3, 0.25}
	for step := range uint64(3) {
		check(t, items.Push(ctx, []gradmesh.ID{math.MaxUint64, step}, grads))
		check(t, days.Push(ctx, []gradmesh.ID{step}, grads[:1]))
		check(t, w.Push(ctx, grads[:4]))
	}
	return c
}

var sampleMeta = json.RawMessage(`{"note":"a<b","seed":18446744073709551615}`)

func TestFormatOneStaysReadable(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		info := must(c.Load(ctx, formatOne))
		if want := must(sample(t, on).Digest(ctx)); info.Digest != want || must(c.Digest(ctx)) != want {
			t.Errorf("the saved digest is %s, but the same steps now give %s", info.Digest, want)
		}
		items := info.Parameters[3]
		if info.FormatVersion != 1 || info.Step != 3 || !bytes.Equal(info.Meta, sampleMeta) ||
			items.Name != "items" || items.Kind != "table" || items.Rows != 4 || items.Optimizer.Rule != optim.RowwiseAdagrad {
			t.Errorf("got %+v", info)
		}
		if inspected := must(gradmesh.Inspect(formatOne)); !reflect.DeepEqual(inspected, info) {
			t.Errorf("Inspect gives %+v, but Load %+v", inspected, info)
		}
		if saved := must(c.Save(ctx, t.TempDir(), sampleMeta)); !reflect.DeepEqual(saved, info) {
			t.Errorf("Save gives %+v, but Load %+v", saved, info)
		}
	})
}

// The parameters span several blocks, and the tensor's rows are cut by them.
func TestTrainingGoesOnExactlyAfterLoadOnAnyLayout(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	grads, ids := noise(r, 450_003), make([]gradmesh.ID, 20_000)
	for i := range ids {
		ids[i] = r.Uint64()
	}
	step := func(c *gradmesh.Client, ids []gradmesh.ID) {
		check(t, must(c.FindTensor(ctx, "w")).Push(ctx, grads))
		check(t, must(c.FindTable(ctx, "t")).Push(ctx, ids, grads[:24*len(ids)]))
		check(t, must(gradmesh.FindTensor[float64](ctx, c, "d")).Push(ctx, []float64{0.1, float64(len(ids))}))
		check(t, must(gradmesh.FindTensor[int64](ctx, c, "n")).Push(ctx, []int64{-1 << 60}))
	}
	first := embedded.open(t, gradmesh.Options{Seed: 1})
	rowwise := optim.Config{Rule: optim.RowwiseAdagrad, LRDecay: new(0.5)}
	must(first.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{3, 150_001}, Init: normal, Optimizer: rowwise}))
	must(first.Table(ctx, "t", gradmesh.TableSpec{Dim: 24, Init: normal, Optimizer: optim.New(optim.Adam, 0.1), Idle: gradmesh.Replay}))
	must(gradmesh.DeclareTensor(ctx, first, "d", gradmesh.TensorSpecOf[float64]{Shape: []int{2}, Init: normal, Optimizer: optim.New(optim.Adam, 0.1)}))
	must(gradmesh.DeclareTensor(ctx, first, "n", gradmesh.TensorSpecOf[int64]{Shape: []int{1}, Optimizer: optim.Config{Rule: optim.Add}}))
	step(first, ids[:12_000])
	step(first, ids[:100])

	// The model goes from each layout to the next, while the first stays put.
	last, dir := first, t.TempDir()
	for i, on := range append(slices.Clone(layouts), embedded) {
		saved := must(last.Save(ctx, dir, nil))
		last = on.open(t, gradmesh.Options{Seed: 2, Threads: 3})
		if loaded := must(last.Load(ctx, dir)); !reflect.DeepEqual(loaded, saved) {
			t.Errorf("%v: saved %+v, but loaded %+v", on, saved, loaded)
		}
		if got := must(last.FindTable(ctx, "t")).Step(); got != uint64(2+i) {
			t.Errorf("%v: the next step is %d, want %d", on, got, 2+i)
		}
		step(first, ids[11_000+2000*i:][:3000])
		step(last, ids[11_000+2000*i:][:3000])
		if must(first.Digest(ctx)) != must(last.Digest(ctx)) {
			t.Fatalf("%v: the loaded model took another course", on)
		}
	}
}

func TestDigestIsSHA256OfTheValuesByNameAndID(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c := on.open(t, gradmesh.Options{})
		must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{2}, Values: []float32{float32(math.Copysign(0, -1)), 1e-45}, Optimizer: descend}))
		check(t, must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: descend})).Push(ctx, []gradmesh.ID{1 << 63, 5}, []float32{-2, -1}))
		check(t, must(c.Table(ctx, "u", gradmesh.TableSpec{Dim: 1, Rows: 3, Optimizer: descend})).Push(ctx, []gradmesh.ID{1}, []float32{-3}))
		values := must(binary.Append(nil, binary.LittleEndian, []float32{1, 2, 0, 3, 0, 0, 1e-45}))
		if got, want := must(c.Digest(ctx)), fmt.Sprintf("%x", sha256.Sum256(values)); got != want {
			t.Errorf("digest %s, want %s", got, want)
		}
	})
}

func copyOfFormatOne(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(formatOne)))
	return dir
}

func TestEveryFlippedOrMissingByteIsNamed(t *testing.T) {
	dir := copyOfFormatOne(t)
	for _, entry := range must(os.ReadDir(dir)) {
		path := filepath.Join(dir, entry.Name())
		sound, f := must(os.ReadFile(path)), must(os.OpenFile(path, os.O_WRONLY, 0))
		refused := func() {
			t.Helper()
			_, err := gradmesh.Inspect(dir)
			kind := gradmesh.ErrCorrupt
			if entry.Name() == "manifest.json" && errors.Is(err, gradmesh.ErrUnsupported) {
				kind = gradmesh.ErrUnsupported // the format's name or version was hit
			}
			wantError(t, err, kind, entry.Name())
		}
		for i, b := range sound {
			must(f.WriteAt([]byte{b ^ 1<<(i%8)}, int64(i)))
			refused()
			must(f.WriteAt([]byte{b}, int64(i)))
		}
		check(t, f.Truncate(int64(len(sound)-1)))
		refused()
		must(f.WriteAt(sound, 0))
		check(t, f.Close())
	}
	must(gradmesh.Inspect(dir))
}

func TestFailedLoadAddsNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c, dir := on.open(t, gradmesh.Options{}), copyOfFormatOne(t)
		last := must(filepath.Glob(filepath.Join(dir, "part-00003-*")))[0]
		check(t, os.Truncate(last, 100))
		wantError(t, errorOf(c.Load(ctx, dir)), gradmesh.ErrCorrupt, `"items"`, "100 bytes")
		check(t, os.Remove(last))
		wantError(t, errorOf(c.Load(ctx, dir)), gradmesh.ErrCorrupt, filepath.Base(last), "missing")
		wantError(t, errorOf(c.Load(ctx, t.TempDir())), gradmesh.ErrNotFound, "manifest.json")
		must(c.Table(ctx, "items", gradmesh.TableSpec{Dim: 1, Optimizer: descend}))
		wantError(t, errorOf(c.Load(ctx, formatOne)), gradmesh.ErrConflict, `"items"`)
		wantError(t, errorOf(c.FindTable(ctx, "days")), gradmesh.ErrNotFound)
	})
}

func TestNewerFormatIsRefusedByNumber(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "manifest.json"), []byte(`{"format": "gradmesh", "format_version": 2, "parameters": 0}`), 0o600))
	wantError(t, errorOf(gradmesh.Inspect(dir)), gradmesh.ErrUnsupported, "format version 2")
}

func TestRefusedSaveKeepsTheOldModel(t *testing.T) {
	everywhere(t, func(t *testing.T, on layout) {
		c, dir := on.open(t, gradmesh.Options{}), copyOfFormatOne(t)
		before := must(filepath.Glob(filepath.Join(dir, "*")))
		w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: optim.New(optim.SGD, 1e30)}))
		wantError(t, errorOf(c.Save(ctx, dir, json.RawMessage("{"))), gradmesh.ErrInvalid, "meta")
		check(t, w.Push(ctx, []float32{1e30}))
		wantError(t, errorOf(c.Save(ctx, dir, nil)), gradmesh.ErrNonFinite, `"w"`, "step 1")
		must(gradmesh.Inspect(dir))
		if after := must(filepath.Glob(filepath.Join(dir, "*"))); !slices.Equal(before, after) {
			t.Errorf("the folder held %v, and now holds %v", before, after)
		}
	})
}
