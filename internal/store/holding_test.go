package store

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// fill pushes new rows until a step is refused, and returns that step's ids and error.
func fill(t *testing.T, p *Part, batch int) ([]uint64, error) {
	grads := slices.Repeat([]float32{1}, batch*p.param.spec.Dim())
	for first := 0; ; first += batch {
		ids := countFrom(nil, first, batch)
		if err := p.Take(treeOf(t, p.Form(), ids, grads), param.Update, param.Rate{}); err != nil {
			return ids, err
		}
	}
}

func TestFullStoreRefusesOnlyNewRows(t *testing.T) {
	const limit, batch = 8 << 20, 5000
	s := New(Options{Threads: 2, MaxMemory: limit})
	p := build(t, s, tableSpec(0, 8, sgd), nil).Part(0)
	refused, err := fill(t, p, batch)
	if !errors.Is(err, param.ErrLimit) || !strings.Contains(err.Error(), `table "p"`) || !strings.Contains(err.Error(), "--max-memory is 8388608") {
		t.Fatalf("got error %v", err)
	}
	memory, rows, _ := s.Usage()
	// A row has 32 bytes, and 17 or more of an index.
	if rows != int64(p.Version())*batch || memory < rows*(32+17) || memory > limit || memory < limit/2 {
		t.Errorf("%d steps left %d rows in %d bytes", p.Version(), rows, memory)
	}
	mixed := slices.Concat(refused, []uint64{0})
	grads := slices.Repeat([]float32{1}, 8*len(mixed))
	wantError(t, "a known row among new ones", p.Take(treeOf(t, p.Form(), mixed, grads), param.Update, param.Rate{}), param.ErrLimit)
	wantError(t, "write", p.Write(&param.Block{IDs: mixed, Arrays: [][]byte{param.Bytes(grads)}}), param.ErrLimit)
	push(t, p, countFrom(nil, 0, len(mixed)), grads)
	after, _, _ := s.Usage()
	if got := pull(t, p, []uint64{0, refused[0]}); got[0] != -2 || got[8] != 0 || after != memory {
		t.Errorf("a known row and a refused one are %v, in %d bytes more", got, after-memory)
	}
}

func TestRepeatsOfANewIDTakeOneRow(t *testing.T) {
	p := build(t, New(Options{MaxMemory: 64 << 10}), tableSpec(0, 1, sgd), nil).Part(0)
	push(t, p, make([]uint64, 100_000), make([]float32, 100_000))
}

func TestTablesThatGrowTogetherStayWithinTheLimit(t *testing.T) {
	const limit = 16 << 20
	s := New(Options{Threads: 2, MaxMemory: limit})
	var wg sync.WaitGroup
	for _, dim := range []int{1, 5, 16, 300} {
		p := build(t, s, tableSpec(0, dim, sgd), nil).Part(0)
		wg.Go(func() {
			_, err := fill(t, p, 1000)
			wantError(t, "fill", err, param.ErrLimit)
		})
	}
	wg.Wait()
	if memory, _, _ := s.Usage(); memory > limit || memory < limit/2 {
		t.Errorf("%d bytes are in use", memory)
	}
}

func TestTableThatMustSettlePaysForAllItsRowsAtOnce(t *testing.T) {
	s, spec := New(Options{MaxMemory: 8 << 20}), tableSpec(100_000, 4, adamW)
	p := build(t, s, spec, nil)
	paid, _, _ := s.Usage()
	_, err := s.Build(param.Record{Spec: spec}, nil)
	wantError(t, "a second such table", err, param.ErrLimit)
	build(t, s, spec, new(param.ShareOf(0, 64))).Free()

	push(t, p.Part(0), []uint64{1}, make([]float32, 4))
	source, release := p.Source()
	defer release()
	_, err = modelfile.Digest(t.Context(), []modelfile.Source{source}, 1)
	check(t, err)
	if memory, rows, _ := s.Usage(); rows != 100_000 || memory != paid || memory != int64(p.holding.indexes.used+p.holding.pages.used) {
		t.Errorf("it paid %d bytes, and has %d rows in %d", paid, rows, memory)
	}
}

func TestWhatCannotFitIsRefusedAtOnce(t *testing.T) {
	for _, s := range []*Store{New(Options{}), New(Options{MaxMemory: 1 << 20})} {
		s.limit = min(s.limit, 1<<36) // in case this machine is huge
		for name, r := range map[string]param.Record{
			"tensor": {Spec: tensorSpec(param.Float64, adamW, param.MaxValues)},
			"hint":   {Spec: tableSpec(0, param.MaxDim, adamW), Rows: math.MaxInt},
			"replay": {Spec: tableSpec(param.MaxValues, 1, adamW)},
		} {
			_, err := s.Build(r, &param.Whole)
			wantError(t, name, err, param.ErrLimit)
		}
		// A bounded table takes memory only for the rows that it is given.
		p, err := s.Build(param.Record{Spec: tableSpec(param.MaxValues, 1, sgd), Rows: param.MaxValues}, nil)
		check(t, err)
		check(t, p.Part(0).Write(&param.Block{IDs: []uint64{1}, Arrays: [][]byte{make([]byte, 4)}}))
		p.Free()
		if memory, rows, blocks := s.Usage(); memory != 0 || rows != 0 || blocks != 0 {
			t.Errorf("%d bytes, %d rows and %d blocks are left", memory, rows, blocks)
		}
	}
}

func TestTensorCountsItsBlocksAndState(t *testing.T) {
	spec := tensorSpec(param.Float64, adamW, 128, 1<<15)
	for share, want := range map[*param.Share]int64{nil: 64, new(param.ShareOf(1, 4)): 16, {}: 0} {
		s := New(Options{})
		p := build(t, s, spec, share)
		if memory, _, blocks := s.Usage(); blocks != want || memory != want*3*512<<10 || p.Part(-1) != nil || p.Part(64) != nil {
			t.Errorf("share %v: %d blocks in %d bytes, want %d", share, blocks, memory, want)
		}
	}
}

// Its cleanup holds the memory, so that must not lead back to the Param.
func TestUnfreedParamIsCollected(t *testing.T) {
	for kind, ids := range map[param.Kind][]uint64{param.Tensor: nil, param.Table: {0}} {
		spec := param.Spec{Name: "p", Kind: kind, Shape: []int{1, 1}, Optimizer: optim.New(optim.SGD, 1)}
		p, err := New(Options{}).Build(param.Record{Spec: spec}, nil)
		check(t, err)
		push(t, p.Part(0), ids, []float32{1})
		forgotten := weak.Make(p)
		if runtime.GC(); forgotten.Value() != nil {
			t.Errorf("a forgotten %s is still alive", kind)
		}
	}
}
