package modelfile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A flat is a table of two rows, which hold one value under the given ids.
type flat struct {
	name  string
	value float32
	ids   [2]uint64
}

func (f flat) Open() (param.Record, error) {
	spec, err := param.Spec{Name: f.name, Kind: param.Table, Shape: []int{0, 1}, Optimizer: optim.New(optim.SGD, 1)}.Resolve()
	return param.Record{Spec: spec, Rows: 2}, err
}

func (f flat) Read(b *param.Block) error {
	copy(b.IDs, f.ids[:])
	copy(b.Arrays[0], param.Bytes([]float32{f.value, f.value}))
	return nil
}

// model returns two parameters, of which one is the same in every model.
func model(value float32) []Source {
	return []Source{flat{"a", 0, [2]uint64{0, 1}}, flat{"b", value, [2]uint64{0, 1}}}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saveModel(t *testing.T, dir string, value float32) *Manifest {
	t.Helper()
	m, err := Save(t.Context(), dir, model(value), nil, 2)
	check(t, err)
	return m
}

func digestIn(t *testing.T, dir string) string {
	t.Helper()
	m, err := Read(t.Context(), dir, 2, nil)
	check(t, err)
	return m.Digest
}

// wantFiles requires that dir hold a model's files, the others given, and no more.
func wantFiles(t *testing.T, dir string, m *Manifest, want ...string) {
	t.Helper()
	want = append(want, ManifestName, m.Parameters[0].File, m.Parameters[1].File)
	entries, err := os.ReadDir(dir)
	check(t, err)
	var got []string
	for _, e := range entries {
		got = append(got, e.Name())
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("the folder holds %v, want %v", got, want)
	}
}

var errDisk = errors.New("the disk failed")

// A failingDisk does so many operations, and fails all the rest.
type failingDisk struct {
	realDisk
	left atomic.Int64
}

func (d *failingDisk) do(op func() error) error {
	if d.left.Add(-1) < 0 {
		return errDisk
	}
	return op()
}

func (d *failingDisk) create(path string) (f *os.File, err error) {
	err = d.do(func() error { f, err = d.realDisk.create(path); return err })
	return f, err
}

func (d *failingDisk) write(f *os.File, b []byte, at int64) error {
	return d.do(func() error { return d.realDisk.write(f, b, at) })
}

func (d *failingDisk) sync(f *os.File) error {
	return d.do(func() error { return d.realDisk.sync(f) })
}

func (d *failingDisk) rename(from, to string) error {
	return d.do(func() error { return d.realDisk.rename(from, to) })
}

func (d *failingDisk) remove(path string) error {
	return d.do(func() error { return d.realDisk.remove(path) })
}

func TestFailureAtAnyPointLeavesAWholeModel(t *testing.T) {
	newer, outcomes := saveModel(t, t.TempDir(), 2), map[string]int{}
	for ops := int64(0); ; ops++ {
		dir := t.TempDir()
		older, d := saveModel(t, dir, 1), new(failingDisk)
		check(t, os.WriteFile(filepath.Join(dir, "part-mine.safetensors"), nil, 0o600))
		d.left.Store(ops)
		_, err := save(t.Context(), d, dir, model(2), nil, 2)
		got := digestIn(t, dir)
		if err == nil && got == newer.Digest && d.left.Load() == 0 {
			break
		}
		if !errors.Is(err, errDisk) || got != older.Digest && got != newer.Digest {
			t.Fatalf("after %d operations: error %v, digest %s", ops, err, got)
		}
		outcomes[got]++
		wantFiles(t, dir, saveModel(t, dir, 3), "part-mine.safetensors")
	}
	if len(outcomes) != 2 {
		t.Errorf("failures should fall on both sides of the switch; got %v", outcomes)
	}
}

func TestMoveBringsOtherFilesAndKeepsTheUsers(t *testing.T) {
	dir := t.TempDir()
	staging := filepath.Join(dir, "best")
	saveModel(t, dir, 1)
	m := saveModel(t, staging, 2)
	for path, text := range map[string]string{"job.yaml": "old", "notes": "mine", "best/job.yaml": "new"} {
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	check(t, Move(staging, dir))
	wantFiles(t, dir, m, "job.yaml", "notes")
	if job, _ := os.ReadFile(filepath.Join(dir, "job.yaml")); string(job) != "new" || digestIn(t, dir) != m.Digest || !Exists(dir) {
		t.Errorf("the new model did not arrive; the job is %q", job)
	}
	if err := Move(dir, dir); !errors.Is(err, param.ErrInvalid) {
		t.Errorf("moving onto itself: got error %v", err)
	}
	if err := Move(staging, dir); !errors.Is(err, param.ErrNotFound) || Exists(staging) {
		t.Errorf("moving nothing: got error %v", err)
	}
}

func TestAnotherProgramsManifestIsKept(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, ManifestName), []byte(`{"name": "my app"}`), 0o600))
	if _, err := Save(t.Context(), dir, model(1), nil, 1); !errors.Is(err, param.ErrConflict) {
		t.Errorf("got error %v", err)
	}
}

func TestWritersAndReadersShareAFolder(t *testing.T) {
	dir := t.TempDir()
	saveModel(t, dir, 0)
	var wg sync.WaitGroup
	for writer := range 2 {
		wg.Go(func() {
			for i := range 7 { // fewer in all than a reader has attempts
				_, errSave := Save(t.Context(), dir, model(float32(2*i+writer)), nil, 2)
				_, errRead := Read(t.Context(), dir, 2, nil)
				if err := errors.Join(errSave, errRead); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	digestIn(t, dir)
}

// These files have sound checksums, as another program's might.
func TestSenselessModelsAreRefused(t *testing.T) {
	for name, change := range map[string]func(*Manifest){
		"digest":    func(m *Manifest) { m.Digest = "0" },
		"rows":      func(m *Manifest) { m.Parameters[0].Rows = 1 << 37 },
		"negative":  func(m *Manifest) { m.Parameters[0].Rows = -1 },
		"same name": func(m *Manifest) { m.Parameters[1].Name = "a" },
		"path":      func(m *Manifest) { m.Parameters[0].File = "./" + m.Parameters[0].File },
	} {
		dir := t.TempDir()
		m := saveModel(t, dir, 1)
		change(m)
		text, err := m.Encode(m)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, ManifestName), text, 0o600))
		if _, err := Read(t.Context(), dir, 1, nil); !errors.Is(err, param.ErrCorrupt) {
			t.Errorf("%s: got error %v", name, err)
		}
	}
	dir := t.TempDir()
	_, err := Save(t.Context(), dir, []Source{flat{"a", 1, [2]uint64{5, 5}}}, nil, 1)
	check(t, err)
	if _, err := Read(t.Context(), dir, 1, nil); !errors.Is(err, param.ErrCorrupt) {
		t.Errorf("repeated id: got error %v", err)
	}
}
