package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/internal/vault/vaulttest"
	"github.com/gradmesh/gradmesh/optim"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, kind error, text string) {
	t.Helper()
	if !errors.Is(got, kind) || !strings.Contains(got.Error(), text) {
		t.Fatalf("got error %v; want %v, with %q", got, kind, text)
	}
}

var (
	momentum = optim.Config{Rule: optim.SGD, LR: new(0.5), Momentum: new(0.5)}
	specs    = []param.Spec{
		{Name: "table", Kind: param.Table, Shape: []int{0, 1}, Optimizer: momentum, Idle: param.Replay},
		{Name: "tensor", Kind: param.Tensor, Shape: []int{1}, Optimizer: momentum},
	}
)

// write writes a share of some parameters after the given steps, each of which has an id of its own.
func write(t *testing.T, v vault.Vault, c plan.Checkpoint, share param.Share, specs ...param.Spec) (json.RawMessage, error) {
	var sources []checkpoint.Source
	for _, spec := range specs {
		p := must(store.New(store.Options{}).Build(param.Record{Spec: spec}, &share))
		defer p.Free()
		var pins []*store.Pin
		if part := p.Part(0); part != nil {
			for id := range c.Step {
				ids, values, load := []uint64{id}, []float32{1}, new(grad.Load)
				if spec.Kind == param.Tensor {
					ids = nil
				} else if !share.Has(param.ShardOf(param.HashOf(id))) {
					ids, values = nil, nil
				}
				check(t, load.Fill(part.Form(), ids, param.Bytes(values), nil, true, false, 1))
				tree := &grad.Tree{Leaves: []step.Leaf[*grad.Load]{{Partial: step.Partial{Lanes: 1, Weight: 1}, Load: load}}}
				tree.Join()
				check(t, part.Take(tree, param.Update, param.Rate{}))
			}
			pins = append(pins, must(part.Pin()))
		}
		sources = append(sources, p.Pinned(pins))
	}
	return checkpoint.Write(t.Context(), v, c.Name, share, sources, 1)
}

func numbered(n uint64) plan.Checkpoint {
	return plan.Checkpoint{Name: plan.Name(n, n+1), Number: n, Step: n + 1}
}

// take does what two servers and their steward do for a checkpoint.
func take(t *testing.T, v vault.Vault, c plan.Checkpoint, keep ...plan.Checkpoint) error {
	var written []json.RawMessage
	for _, server := range []int{1, 0} {
		w, err := write(t, v, c, param.ShareOf(server, 2), specs...)
		if err != nil {
			return err
		}
		written = append(written, w)
	}
	if _, err := checkpoint.Commit(t.Context(), v, c.Name, checkpoint.Header{Job: "job", Meta: json.RawMessage(fmt.Sprint(c.Step))}, written); err != nil {
		return err
	}
	return checkpoint.Prune(t.Context(), v, append(keep, c))
}

// load restores a checkpoint, and checks that it has what take gave it.
func load(t *testing.T, v vault.Vault, c plan.Checkpoint) error {
	m, err := checkpoint.Read(t.Context(), v, c.Name)
	if err != nil {
		return err
	}
	s := store.New(store.Options{})
	params, err := s.Restore(t.Context(), v, m, nil)
	if memory, _, _ := s.Usage(); err != nil {
		if memory != 0 || params != nil {
			t.Fatalf("a restore that failed has kept %d bytes", memory)
		}
		return err
	}
	row, value := []float32{0}, []float32{0}
	check(t, errors.Join(params["table"].Part(0).Pull(param.Bytes(row), []uint64{0}, false), params["tensor"].Part(0).Pull(param.Bytes(value), nil, false)))
	// The row has had one gradient and has coasted since; the tensor has had one in each step.
	coasted := 1 - 1/float32(int(1)<<c.Step)
	if row[0] != -coasted || value[0] != coasted-float32(c.Step) || m.Step != c.Step || m.Job != "job" || string(m.Meta) != fmt.Sprint(c.Step) {
		t.Fatalf("%s has %v and %v, and %+v", c.Name, row, value, m)
	}
	for _, p := range params {
		p.Free()
	}
	return nil
}

func whole(t *testing.T, v vault.Vault) []plan.Checkpoint {
	whole, _, err := checkpoint.List(t.Context(), v)
	check(t, err)
	return whole
}

func readFile(t *testing.T, v vault.Vault, name string) []byte {
	return must(io.ReadAll(must(v.Open(t.Context(), name))))
}

func TestAFailureAtAnyOperationLeavesTheOldOrTheNewWhole(t *testing.T) {
	old, next := numbered(1), numbered(2)
	for _, lasting := range []bool{false, true} {
		outcomes := map[string]int{}
		for at := int64(1); ; at++ {
			v := vaulttest.InMemory()
			check(t, take(t, v, old))
			faulty := &vaulttest.Faulty{Vault: v, At: at, Lasting: lasting}
			err := take(t, faulty, next)
			left := whole(t, v)
			if (err != nil) != faulty.Fired() || len(left) == 0 {
				t.Fatalf("operation %d: error %v leaves %v", at, err, left)
			}
			for _, c := range left {
				check(t, load(t, v, c))
			}
			if outcomes[fmt.Sprint(left)]++; err == nil {
				break
			}
			// The next one tidies up.
			check(t, take(t, v, numbered(3)))
			if files := must(v.List(t.Context(), "")); !strings.HasPrefix(files[0], numbered(3).Name) {
				t.Fatalf("operation %d: %v are left", at, files)
			}
		}
		if len(outcomes) != 3 {
			t.Errorf("got %v; want the old alone, both, and the new alone", outcomes)
		}
	}
}

func TestAWriteThatFailsGivesItsSpaceBack(t *testing.T) {
	v := vaulttest.InMemory()
	_, err := write(t, &vaulttest.Faulty{Vault: v, At: 15}, numbered(5), param.Whole, specs...)
	if files := must(v.List(t.Context(), "")); err == nil || len(files) > 0 {
		t.Errorf("error %v leaves %v", err, files)
	}
}

func TestAFailureToReadIsNotTakenForDamage(t *testing.T) {
	v, c := vaulttest.InMemory(), numbered(1)
	check(t, take(t, v, c))
	for faulty := (&vaulttest.Faulty{Vault: v, At: 1}); ; faulty = (&vaulttest.Faulty{Vault: v, At: faulty.At + 1}) {
		if err := load(t, faulty, c); errors.Is(err, param.ErrCorrupt) || (err != nil) != faulty.Fired() {
			t.Fatalf("operation %d: %v", faulty.At, err)
		} else if err == nil {
			return
		}
	}
}

func TestAnyFlippedOrMissingByteIsFoundAndNamed(t *testing.T) {
	v, c := vaulttest.InMemory(), numbered(1)
	check(t, take(t, v, c))
	m := must(checkpoint.Read(t.Context(), v, c.Name))
	for _, name := range must(v.List(t.Context(), "")) {
		sound := readFile(t, v, name)
		wantFound := func() {
			t.Helper()
			if wantError(t, load(t, v, c), param.ErrCorrupt, name); !strings.HasSuffix(name, ".json") {
				wantError(t, m.Verify(t.Context(), v, 1), param.ErrCorrupt, name)
			}
		}
		for i := range sound {
			flipped := slices.Clone(sound)
			flipped[i] ^= 1 << (i % 8)
			for _, damaged := range [][]byte{flipped, slices.Delete(slices.Clone(sound), i, i+1)} {
				check(t, vault.WriteFile(t.Context(), v, name, damaged))
				wantFound()
			}
		}
		check(t, vault.WriteFile(t.Context(), v, name, append(slices.Clone(sound), ' ')))
		wantFound()
		check(t, v.Remove(t.Context(), name))
		wantFound()
		check(t, vault.WriteFile(t.Context(), v, name, sound))
	}
	check(t, errors.Join(load(t, v, c), m.Verify(t.Context(), v, 1)))
}

func TestANewerFormatIsRefusedByItsVersion(t *testing.T) {
	v, c := vaulttest.InMemory(), numbered(1)
	check(t, take(t, v, c))
	name := c.Name + "/manifest.json"
	check(t, vault.WriteFile(t.Context(), v, name, bytes.Replace(readFile(t, v, name), []byte(`"format_version": 1`), []byte(`"format_version": 2`), 1)))
	wantError(t, load(t, v, c), param.ErrUnsupported, "format version 2")

	future := struct {
		modelfile.Seal
		Step string `json:"step"`
	}{modelfile.Seal{Format: "gradmesh-checkpoint", FormatVersion: 7}, "last"}
	check(t, vault.WriteFile(t.Context(), v, name, must(future.Encode(&future))))
	err := load(t, v, c)
	if wantError(t, err, param.ErrUnsupported, "format version 7"); errors.Is(err, param.ErrCorrupt) {
		t.Errorf("it is not damaged: %v", err)
	}
}

func TestAManifestThatContradictsItselfIsRefused(t *testing.T) {
	for _, spoil := range []func(*checkpoint.Manifest){
		func(m *checkpoint.Manifest) { m.Shares = m.Shares[:1] },
		func(m *checkpoint.Manifest) { m.Shares[1].End++ },
		func(m *checkpoint.Manifest) { m.Shares[0].Tables["table"].Rows[9] = -1 },
		func(m *checkpoint.Manifest) { m.Shares[0].Tables["table"].Rows[9]++ },
		func(m *checkpoint.Manifest) { clear(m.Shares[0].Tables) },
		func(m *checkpoint.Manifest) { clear(m.Shares[0].Files) },
		func(m *checkpoint.Manifest) { m.Parameters[0].Version = 0 },
		func(m *checkpoint.Manifest) { slices.Reverse(m.Parameters) },
	} {
		v, c := vaulttest.InMemory(), numbered(1)
		check(t, take(t, v, c))
		m := must(checkpoint.Read(t.Context(), v, c.Name))
		spoil(m)
		check(t, vault.WriteFile(t.Context(), v, c.Name+"/manifest.json", must(m.Encode(m))))
		wantError(t, load(t, v, c), param.ErrCorrupt, "manifest.json")
	}
}

func TestCommitRefusesSharesThatMakeNoWhole(t *testing.T) {
	v, c := vaulttest.InMemory(), numbered(1)
	commit := func(written ...json.RawMessage) error {
		_, err := checkpoint.Commit(t.Context(), v, c.Name, checkpoint.Header{}, written)
		return err
	}
	first, second, other := must(write(t, v, c, param.ShareOf(0, 2), specs...)), param.ShareOf(1, 2), slices.Clone(specs)
	other[0].Seed++
	wantError(t, commit(first), param.ErrConflict, "no share has shard 32")
	wantError(t, commit(first, first), param.ErrConflict, "after shard 31")
	wantError(t, commit(first, must(write(t, v, c, second, other...))), param.ErrConflict, `"table"`)
	wantError(t, commit(first, must(write(t, v, c, second, specs[1]))), param.ErrConflict, `"table"`)
	c = numbered(2)
	wantError(t, commit(must(write(t, v, c, param.ShareOf(0, 2), specs...)), must(write(t, vaulttest.InMemory(), c, second, specs...))), param.ErrNotFound, "same folder")
	if left := whole(t, v); left != nil {
		t.Errorf("%v are whole", left)
	}
}

func TestPruneAndClearTouchNothingElse(t *testing.T) {
	v := must(vault.Open(t.Context(), t.TempDir()))
	others := []string{"00000001-step-2.txt", "1-step-2/manifest.json", "best/manifest.json", "notes"}
	for _, name := range others {
		check(t, vault.WriteFile(t.Context(), v, name, nil))
	}
	must(write(t, v, numbered(9), param.Whole, specs...)) // in the making
	check(t, errors.Join(take(t, v, numbered(1)), take(t, v, numbered(2), numbered(1)), take(t, v, numbered(3), numbered(1))))
	check(t, checkpoint.Prune(t.Context(), v, nil))
	if got, highest, err := checkpoint.List(t.Context(), v); err != nil || highest != 9 || !slices.Equal(got, []plan.Checkpoint{numbered(1), numbered(3)}) {
		t.Errorf("got %v up to %d, and error %v", got, highest, err)
	}
	check(t, errors.Join(checkpoint.Claim(t.Context(), v, "a"), checkpoint.Claim(t.Context(), v, "a")))
	wantError(t, checkpoint.Claim(t.Context(), v, "b"), param.ErrConflict, `job "a"`)
	check(t, checkpoint.Clear(t.Context(), v))
	if left := must(v.List(t.Context(), "")); !slices.Equal(left, others) {
		t.Errorf("%v are left", left)
	}
	check(t, checkpoint.Claim(t.Context(), v, "b"))
}
