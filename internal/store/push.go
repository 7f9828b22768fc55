package store

import (
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
)

// maxPushIDs is the most ids in one push to a table.
const maxPushIDs = 1 << 30

// A load is what one partial carries. Loads are reused from step to step.
type load struct {
	grads  []float32
	counts []float32 // for each row, if the rule needs them
	ids    byShard

	// A load that has to wait for other lanes keeps its copies here. The one
	// that closes a step only borrows the caller's memory.
	ownGrads, ownCounts []float32
}

// Push adds a partial to the open step, and takes the step if that completes
// it. A nil partial is the whole of the open step, in which each row that is
// given occurs once. A refused push changes nothing.
func (p *Param) Push(part *step.Partial, ids []uint64, grads, counts []float32) error {
	p.stepMu.Lock()
	at, verdict, err := p.judge(part)
	l := p.takeLoad()
	p.stepMu.Unlock()

	// Sorting and copying need no lock, so lanes do them side by side.
	if err == nil {
		err = p.fill(l, part == nil, ids, grads, counts)
	}
	if err == nil && verdict == step.Hold {
		err = l.keep()
	}

	p.stepMu.Lock()
	defer p.stepMu.Unlock()
	if err == nil && verdict != step.Drop {
		// Other lanes may have come meanwhile. That can turn Hold into
		// Close, but never Close into Hold.
		at, verdict, err = p.judge(part)
	}
	if err == nil && verdict == step.Hold {
		p.gate.Hold(at, l)
		return nil
	}
	if err == nil && verdict == step.Close {
		err = p.close(at, l)
	}
	p.recycle(l)
	if err != nil {
		return fmt.Errorf("step %d: %w", at.Step, err)
	}
	return nil
}

func (p *Param) judge(part *step.Partial) (step.Partial, step.Verdict, error) {
	at := p.gate.Whole()
	if part != nil {
		at = *part
	}
	if p.body == nil {
		return at, step.Drop, param.ErrClosed
	}
	verdict, err := p.gate.Judge(at)
	return at, verdict, err
}

func (p *Param) takeLoad() *load {
	if len(p.spare) == 0 {
		return new(load)
	}
	l := p.spare[len(p.spare)-1]
	p.spare = p.spare[:len(p.spare)-1]
	return l
}

func (p *Param) recycle(l *load) {
	l.grads, l.counts = nil, nil
	p.spare = append(p.spare, l)
}

// fill checks the shapes of a push, and points l at it.
func (p *Param) fill(l *load, whole bool, ids []uint64, grads, counts []float32) error {
	if len(ids) > maxPushIDs {
		return fmt.Errorf("%w: %d ids in one push; the most is %d", param.ErrLimit, len(ids), maxPushIDs)
	}
	if err := p.checkRows("gradient", grads, ids); err != nil {
		return err
	}
	rows := p.rowsIn(ids)
	switch {
	case whole && p.rule.NeedsCounts():
		l.ownCounts = resize(l.ownCounts, rows)
		counts = l.ownCounts
		setAll(counts, 1)
	case counts != nil:
		if err := checkCounts(counts, rows); err != nil {
			return err
		}
	case p.rule.NeedsCounts() && rows > 0:
		return fmt.Errorf("%w: l2_per_occurrence needs a count for each row", param.ErrInvalid)
	}
	l.grads = grads
	if p.rule.NeedsCounts() {
		l.counts = counts
	}
	if p.spec.Kind == param.Table {
		l.ids.sort(ids)
	}
	return nil
}

func checkCounts(counts []float32, rows int) error {
	if err := checkLength("counts", counts, rows); err != nil {
		return err
	}
	const most = 1e18 // so that no step's total can overflow
	for _, n := range counts {
		if !(n >= 0 && n <= most) {
			return fmt.Errorf("%w: a count is %v; want 0 to %v", param.ErrInvalid, n, most)
		}
	}
	return nil
}

var errNonFiniteGradient = fmt.Errorf("%w: the gradient holds NaN or an infinity", param.ErrNonFinite)

// keep makes l independent of the caller's memory, and checks the gradient on
// the way so that a fault is reported to the lane that made it.
func (l *load) keep() error {
	l.ownGrads = resize(l.ownGrads, len(l.grads))
	for at := 0; at < len(l.grads); at += spanValues {
		span := l.grads[at:min(at+spanValues, len(l.grads))]
		if !finite(span) {
			return errNonFiniteGradient
		}
		copy(l.ownGrads[at:], span)
	}
	l.grads = l.ownGrads
	if l.counts != nil {
		l.ownCounts = append(l.ownCounts[:0], l.counts...)
		l.counts = l.ownCounts
	}
	return nil
}

// close takes the step that the given partial completes.
func (p *Param) close(last step.Partial, l *load) error {
	t := p.gate.Tree(last, l)
	divisor := float32(1)
	if p.spec.Reduce == param.Mean {
		if divisor = t.Weight; divisor > math.MaxFloat32 {
			return fmt.Errorf("%w: the weights' sum overflows", param.ErrNonFinite)
		} else if divisor == 0 {
			divisor = float32(math.Inf(1)) // the mean of nothing is a zero gradient
		}
	}
	if peak := p.body.sum(t); !(peak/divisor <= math.MaxFloat32) {
		if !finite(l.grads) {
			return errNonFiniteGradient
		}
		return fmt.Errorf("%w: the gradient's %s overflows", param.ErrNonFinite, p.spec.Reduce)
	}
	if !p.spec.Optimizer.Frozen {
		p.mu.Lock()
		p.body.apply(t, p.rule.Tick(last.Step, last.Scale()), divisor)
		p.mu.Unlock()
	}
	p.gate.Advance()
	return nil
}

// higher returns the greater of a peak and that of x, or NaN if there is one.
func higher(peak float32, x []float32) float32 { return max(peak, kernel.Peak(x)) }

// resize returns x with length n and arbitrary contents.
func resize[T any](x []T, n int) []T { return slices.Grow(x[:0], n)[:n] }

func setAll(x []float32, value float32) {
	for i := range x {
		x[i] = value
	}
}
