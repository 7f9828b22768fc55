package store

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A Part is what takes steps on its own: a whole tensor, one block of a tensor,
// or some shards of a table. Its methods are safe for concurrent use. Each is
// atomic, and changes nothing if it fails, unless a user's rule fails in
// mid-step. From then on, all of the parameter's parts give that error.
type Part struct {
	param *Param
	form  *grad.Form

	mu      sync.RWMutex
	body    body          // nil once freed
	version atomic.Uint64 // changes only under mu

	keepsUndo, canRewind bool
	pin                  atomic.Pointer[Pin] // set only under mu, but cleared at any time
}

// A body is the contents of a part. What it is given has been checked as far as
// that is the same for tensors and tables.
type body interface {
	pull(dst []byte, ids []uint64, unseenAsZero bool) error
	take(o order) error
	// checkBlock checks a block's ranges and lengths, before read or write.
	checkBlock(b *param.Block) error
	read(b *param.Block)
	write(b *param.Block) error

	// keepUndo has each step logged. It cuts undoBytes from the memory, and returns the rest.
	undoBytes() int
	keepUndo(memory []byte) []byte
	rewind()
	// pin gives a new pin its pieces, and a way to preserve them.
	pin(p *Pin)
}

// An order is a step to be taken.
type order struct {
	tree    *grad.Tree
	form    *grad.Form // by which the tree is added up
	mode    param.Mode
	divisor float32
	step    uint64
	rate    param.Rate
}

// Form returns the form of the part's pushes and pulls.
func (p *Part) Form() *grad.Form { return p.form }

// Version returns the number of steps that the part has taken.
func (p *Part) Version() uint64 { return p.version.Load() }

// Take takes the step whose loads, filled in the part's form, are in the tree.
func (p *Part) Take(t *grad.Tree, mode param.Mode, rate param.Rate) error {
	o := order{tree: t, form: p.form, mode: mode, divisor: 1, rate: rate}
	if err := cmp.Or(rate.Check(), o.prepare(&p.param.spec)); err != nil {
		return err
	}
	if err := p.param.CheckRule(); err != nil && mode == param.Update {
		return err
	}
	if p.param.spec.Optimizer.Frozen && mode != param.Set {
		p.mu.Lock() // only its version changes
	} else {
		p.lockFor(change{tree: t})
	}
	defer p.mu.Unlock()
	o.step = p.version.Load()
	err := p.use(func(b body) error {
		if t, ok := b.(*table); ok && t.history.Size() >= t.settleEvery {
			p.settle(t) // before the step, so that the step can be undone
		}
		return b.take(o)
	})
	if err != nil {
		return err
	}
	if p.canRewind = p.keepsUndo && mode != param.Set; mode != param.Set {
		p.version.Add(1)
	}
	return nil
}

// prepare checks an order, and works out its divisor.
func (o *order) prepare(spec *param.Spec) error {
	switch {
	case o.mode > param.Set:
		return fmt.Errorf("%w: a push has the unknown mode %d", param.ErrInvalid, o.mode)
	case o.mode != param.Update && spec.Kind == param.Table:
		return fmt.Errorf("%w: only a tensor can be set or averaged", param.ErrInvalid)
	case o.mode == param.Move && spec.Type.IsInteger():
		return fmt.Errorf("%w: a tensor of %s cannot be averaged", param.ErrInvalid, spec.Type)
	case o.mode == param.Set, o.mode == param.Update && spec.Optimizer.Rule == optim.Assign:
		return nil // nothing is added or divided
	}
	reduce := spec.Reduce
	if o.mode == param.Move {
		o.form, reduce = o.form.Summed(), param.Mean
	}
	if reduce == param.Mean {
		switch o.divisor = o.tree.Weight; {
		case o.divisor > math.MaxFloat32:
			return fmt.Errorf("%w: the weights' sum overflows", param.ErrNonFinite)
		case !(o.divisor >= 0):
			return fmt.Errorf("%w: the weights' sum is %v; want 0 or more", param.ErrInvalid, o.divisor)
		case o.divisor == 0:
			o.divisor = float32(math.Inf(1)) // the mean of nothing is a zero gradient
		}
	}
	if o.form.Overflows(o.tree, o.divisor) {
		return fmt.Errorf("%w: the gradient's %s overflows", param.ErrNonFinite, reduce)
	}
	return nil
}

// Pull copies the values of a tensor or a block, or the given rows of a table,
// into dst. With unseenAsZero, the rows that an unbounded table does not hold
// read as zeros.
func (p *Part) Pull(dst []byte, ids []uint64, unseenAsZero bool) error {
	if err := p.form.CheckPull(dst, ids); err != nil {
		return err
	}
	return p.reading(func(b body) error { return b.pull(dst, ids, unseenAsZero) })
}

// Lend calls fn with the values of a tensor or a block, which it must neither
// change nor keep. Steps wait until it returns, and Version holds still.
func (p *Part) Lend(fn func(values []byte)) error {
	var lent bool
	err := p.reading(func(b body) error {
		t, ok := b.(interface{ values() []byte })
		if lent = ok; !ok {
			return fmt.Errorf("%w: a table's values are read by id", param.ErrInvalid)
		}
		fn(t.values())
		return nil
	})
	if lent {
		return nil // though another block may have failed meanwhile
	}
	return err
}

// Read fills a block's arrays. Of a tensor they are the values [From, To), as
// the whole tensor numbers them. Of any table they are the rows IDs, up to date.
func (p *Part) Read(block *param.Block) error {
	return p.reading(func(b body) error {
		err := b.checkBlock(block)
		if err == nil {
			b.read(block)
		}
		return err
	})
}

// Write is the reverse of Read. State that the block leaves out stays as it is.
func (p *Part) Write(block *param.Block) error {
	p.lockFor(change{ids: block.IDs})
	defer p.mu.Unlock()
	return p.use(func(b body) error {
		if err := b.checkBlock(block); err != nil {
			return err
		}
		for _, array := range block.Arrays {
			if !p.param.spec.Type.Finite(array) {
				return fmt.Errorf("%w: the values or their state hold NaN or an infinity", param.ErrNonFinite)
			}
		}
		err := b.write(block)
		p.canRewind = p.canRewind && err != nil
		return err
	})
}

func (p *Part) reading(fn func(body) error) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.use(fn)
}

// use calls fn on a body that is sound, under mu. Even a read may run the rule,
// to replay idle steps.
func (p *Part) use(fn func(body) error) error {
	if p.body == nil {
		return param.ErrClosed
	}
	if err := p.param.rule.Fault(); err != nil {
		return err
	}
	return cmp.Or(fn(p.body), p.param.rule.Fault())
}

// checkArrays checks that a block has some of the given number of arrays, and
// that each has as many values as length says.
func checkArrays(b *param.Block, typ param.Type, arrays int, length func(array int) int) error {
	if len(b.Arrays) < 1 || len(b.Arrays) > arrays {
		return fmt.Errorf("%w: a block has %d arrays; want 1 to %d", param.ErrShape, len(b.Arrays), arrays)
	}
	for i, array := range b.Arrays {
		if err := typ.CheckLength("array of a block", array, length(i)); err != nil {
			return err
		}
	}
	return nil
}
