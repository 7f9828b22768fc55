package exchange

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/store"
)

// A tensor is a worker's own copy of one, with its own state of the rule.
type tensor struct {
	spec    *param.Spec
	average bool
	stored  *store.Param
	part    *store.Part // its only one
	base    []byte      // the store's values at the last exchange

	// buffer is the accrued gradient, which stays zero with average. During an
	// exchange it is what is sent, and then what comes back.
	buffer []byte
	counts []float32
	adder  grad.Adder
}

func newTensor(r *param.Record, copies *store.Store, average bool) (*tensor, error) {
	stored, err := copies.Build(*r, nil)
	if err != nil {
		return nil, err
	}
	if err := stored.CheckRule(); err != nil {
		stored.Free()
		return nil, fmt.Errorf("a client that takes local steps needs a tensor's rule itself: %w", err)
	}
	size := r.Bound() * r.Dim() * r.Type.Size()
	t := &tensor{spec: &r.Spec, average: average, stored: stored, part: stored.Part(0), base: make([]byte, size), buffer: make([]byte, size)}
	if r.NeedsCounts() {
		t.counts = make([]float32, r.Bound())
	}
	return t, nil
}

// renew gives the copy a version, and the rule's first state.
func (t *tensor) renew(r *param.Record, copies *store.Store) {
	stored, err := copies.Build(*r, nil)
	if err != nil {
		return // only a lack of memory can stop what was built before, and the old state will do
	}
	t.stored.Free()
	t.stored, t.part = stored, stored.Part(0)
	_ = t.adopt(t.base) // it took these before
}

func (t *tensor) take(tree *grad.Tree, rate param.Rate) error {
	if err := t.part.Take(tree, param.Update, rate); err != nil || t.average {
		return err
	}
	size := t.spec.Type.Size()
	for from, end := 0, len(t.buffer)/size; from < end; from += grad.SpanValues {
		to := min(from+grad.SpanValues, end)
		t.addScaled(t.buffer[from*size:to*size], t.adder.Values(t.part.Form(), tree, from, to), 1)
	}
	if t.counts != nil {
		kernel.Add(t.counts, t.counts, t.adder.Counts(tree, 0, len(t.counts)))
	}
	return nil
}

func (t *tensor) sum() ([]uint64, []byte, []float32) { return nil, t.buffer, t.counts }

func (t *tensor) reset() {
	clear(t.buffer)
	clear(t.counts)
}

// change puts in buffer how far the copy has moved from base, times a factor.
func (t *tensor) change(factor float32) error {
	err := t.part.Pull(t.buffer, nil, false)
	t.addScaled(t.buffer, t.base, -1)
	if t.spec.Type == param.Float32 {
		x := param.Numbers[float32](t.buffer)
		kernel.Scale(x, x, factor)
	} else {
		x := param.Numbers[float64](t.buffer)
		kernel.Scale(x, x, float64(factor))
	}
	return err
}

// adopt gives the copy the store's values, and leaves the rule's state alone.
func (t *tensor) adopt(values []byte) error {
	err := t.part.Write(&param.Block{To: len(values) / t.spec.Type.Size(), Arrays: [][]byte{values}})
	if err == nil {
		copy(t.base, values)
	}
	return err
}

func (t *tensor) addScaled(dst, x []byte, factor float32) {
	if t.spec.Type == param.Float32 {
		kernel.AddScaled(param.Numbers[float32](dst), param.Numbers[float32](x), factor)
	} else {
		kernel.AddScaled(param.Numbers[float64](dst), param.Numbers[float64](x), float64(factor))
	}
}

// A table is the accrued gradient of one, with a row for each distinct id.
type table struct {
	form         *grad.Form
	dim, threads int
	step         grad.Sum

	index  map[uint64]int // in ids
	ids    []uint64
	values []float32
	counts []float32 // nil unless the rule needs them
}

func (t *table) take(tree *grad.Tree, _ param.Rate) error {
	t.step.Of(t.form, tree, param.Whole, t.threads)
	values := param.Numbers[float32](t.step.Values)
	for i, id := range t.step.IDs {
		row := values[i*t.dim:][:t.dim]
		at, seen := t.index[id]
		if seen {
			sum := t.values[at*t.dim:][:t.dim]
			kernel.Add(sum, sum, row)
		} else {
			t.index[id], t.ids, t.values = len(t.ids), append(t.ids, id), append(t.values, row...)
		}
		switch {
		case t.step.Counts == nil:
		case seen:
			t.counts[at] += t.step.Counts[i]
		default:
			t.counts = append(t.counts, t.step.Counts[i])
		}
	}
	return nil
}

func (t *table) sum() ([]uint64, []byte, []float32) { return t.ids, param.Bytes(t.values), t.counts }

func (t *table) reset() {
	clear(t.index)
	t.ids, t.values, t.counts = t.ids[:0], t.values[:0], t.counts[:0]
}
