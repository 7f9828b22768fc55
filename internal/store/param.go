package store

import (
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/update"
)

// A Param is a tensor or a table, with its open step.
type Param struct {
	spec    param.Spec
	rule    *update.Rule[float32]
	threads int

	// stepMu guards gate and spare. Whoever changes body holds stepMu and then
	// mu, so either one is enough to read it. Pulls take only mu, and so do
	// not wait for a partial that leaves the step open.
	stepMu sync.Mutex
	gate   *step.Gate[*load]
	spare  []*load
	mu     sync.RWMutex
	body   body // nil once freed

	cleanup runtime.Cleanup
}

// A body is the contents of a tensor or of a table.
type body interface {
	// pull copies values out. If unseenAsZero is set, the rows that an
	// unbounded table does not hold read as zeros.
	pull(dst []float32, ids []uint64, unseenAsZero bool)
	// peak adds up a step's gradients, changing nothing, and returns the
	// largest magnitude among the sums, or NaN.
	peak(t *tree) float32
	// apply adds up a step's gradients, divides them and takes the step.
	apply(t *tree, divisor float32, tick update.Tick)
	// read fills a block of a tensor or of a bounded table.
	read(b *param.Block)
	// write stores a block of rows that the body has not seen.
	write(b *param.Block)
	free()
}

type tree = step.Tree[*load]

// taking is the arguments of apply, for the threads that share its work. It
// is cleared afterwards: the tree leads back to the Param, and would keep its
// cleanup from ever running.
type taking struct {
	tree    *tree
	divisor float32
	tick    update.Tick
}

// Build returns a parameter that is not in the store yet, with room for the
// record's rows. The spec must be resolved.
func (s *Store) Build(r param.Record) (*Param, error) {
	p := &Param{spec: r.Spec, rule: update.New[float32](r.Optimizer, r.Dim()), threads: s.threads}
	p.gate = step.NewGate(step.Lanes{End: s.lanes}, r.Version, p.recycle)
	if r.Kind == param.Table {
		p.body = newTable(r, p.rule, s.threads)
	} else {
		t, err := newTensor(r.Spec, p.rule, s.threads)
		if err != nil {
			return nil, err
		}
		p.body = t
	}
	// Every use of body ends by unlocking p, which keeps p alive until then.
	p.cleanup = runtime.AddCleanup(p, body.free, p.body)
	return p, nil
}

// Write fills in a block of a parameter that is built but not yet adopted.
func (p *Param) Write(b *param.Block) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.body.write(b)
	return nil
}

// Free gives the parameter's memory back. Later calls fail with ErrClosed.
func (p *Param) Free() {
	p.stepMu.Lock()
	defer p.stepMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanup.Stop()
	p.body.free()
	p.gate = step.NewGate(step.Lanes{}, p.gate.Version(), p.recycle) // drops the partials held
	p.body, p.spare = nil, nil
}

// Spec returns the parameter's resolved spec, which the caller must not change.
func (p *Param) Spec() *param.Spec { return &p.spec }

// Version returns the number of steps that the parameter has taken.
func (p *Param) Version() uint64 {
	p.stepMu.Lock()
	defer p.stepMu.Unlock()
	return p.gate.Version()
}

// Pull copies a tensor, or the given rows of a table, into dst.
func (p *Param) Pull(dst []float32, ids []uint64, unseenAsZero bool) error {
	if err := p.checkRows("destination", dst, ids); err != nil {
		return err
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.body == nil {
		return param.ErrClosed
	}
	p.body.pull(dst, ids, unseenAsZero)
	return nil
}

// rowsIn returns the number of rows that a call with the given ids is about.
func (p *Param) rowsIn(ids []uint64) int {
	if p.spec.Kind == param.Tensor {
		return p.spec.Bound()
	}
	return len(ids)
}

func (p *Param) checkRows(what string, values []float32, ids []uint64) error {
	if err := checkLength(what, values, p.rowsIn(ids)*p.spec.Dim()); err != nil {
		return err
	}
	if bound := uint64(p.spec.Bound()); bound > 0 {
		for _, id := range ids {
			if id >= bound {
				return fmt.Errorf("%w: id %d in a table of %d rows", param.ErrRange, id, bound)
			}
		}
	}
	return nil
}

func checkLength(what string, x []float32, want int) error {
	if len(x) != want {
		return fmt.Errorf("%w: %s: got %d values, want %d", param.ErrShape, what, len(x), want)
	}
	return nil
}

func finite(x []float32) bool { return kernel.Peak(x) <= math.MaxFloat32 }

// A View is a paused parameter.
type View struct {
	p      *Param
	sorted *sortedIDs
}

// Open readies the parameter for reading, and describes it.
func (v *View) Open() (param.Record, error) {
	p := v.p
	r := param.Record{Spec: p.spec, Version: p.gate.Version(), Rows: p.spec.Bound()}
	if t, ok := p.body.(*table); ok {
		if len(t.history) > 0 {
			p.mu.Lock()
			t.settle()
			p.mu.Unlock()
		}
		if r.Rows == 0 {
			v.sorted = t.sortIDs()
			r.Rows = len(v.sorted.entries)
		}
	}
	return r, nil
}

// Read fills a block. Blocks are read once each, in order.
func (v *View) Read(b *param.Block) error {
	if v.sorted == nil {
		v.p.body.read(b)
		return nil
	}
	dim := v.p.spec.Dim()
	v.p.body.(*table).readEntries(b, v.sorted.entries[b.From/dim:b.To/dim])
	if b.To/dim == len(v.sorted.entries) {
		v.release()
	}
	return nil
}

func (v *View) release() {
	if v.sorted != nil {
		v.sorted.memory.unmap()
		v.sorted = nil
	}
}
