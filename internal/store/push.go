package store

import (
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
)

// maxPushIDs is the most ids in one push to a table.
const maxPushIDs = 1 << 30

// A load is what one partial carries. Loads are reused from step to step.
type load struct {
	grads        []float32
	counts       []float32 // for each row of a tensor, if the rule needs them
	sortedCounts []float32 // a table's, in the order of ids
	ids          byShard
	peak         float32 // the largest magnitude in grads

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

	// Sorting, checking and copying need no lock, so lanes do them side by side.
	if err == nil {
		err = p.fill(l, part == nil, ids, grads, counts)
	}
	if err == nil {
		if verdict == step.Hold {
			l.keep()
		} else {
			l.peak = peakOf(grads, p.threads)
		}
		if !(l.peak <= math.MaxFloat32) {
			err = fmt.Errorf("%w: the gradient holds NaN or an infinity", param.ErrNonFinite)
		}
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
		err = p.take(at, l)
	}
	// The held loads are recycled after this one, so that the next step's
	// copies go to the memory that this step's have warmed.
	p.recycle(l)
	if err != nil {
		return fmt.Errorf("step %d: %w", at.Step, err)
	}
	if verdict == step.Close {
		p.gate.Advance()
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
		// Sorted here, where they are in the cache, and not by the step's many threads.
		l.sortedCounts = resize(l.sortedCounts, len(l.counts))
		for i := range l.sortedCounts {
			l.sortedCounts[i] = l.counts[l.ids.from[i]]
		}
		l.counts = nil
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

// keep makes l independent of the caller's memory, and finds its peak.
func (l *load) keep() {
	l.ownGrads = resize(l.ownGrads, len(l.grads))
	l.peak, l.grads = kernel.CopyPeak(l.ownGrads, l.grads), l.ownGrads
	if l.counts != nil {
		l.ownCounts = append(l.ownCounts[:0], l.counts...)
		l.counts = l.ownCounts
	}
}

func peakOf(x []float32, threads int) float32 {
	if len(x) <= streamValues {
		return kernel.Peak(x)
	}
	peaks := make([]float32, pieces(len(x), streamValues))
	parallel.For(threads, len(peaks), func(i int) {
		peaks[i] = kernel.Peak(x[i*streamValues : min((i+1)*streamValues, len(x))])
	})
	return slices.Max(peaks)
}

// take takes the step that the given partial completes.
func (p *Param) take(last step.Partial, l *load) error {
	t := p.gate.Tree(last, l)
	divisor := float32(1)
	if p.spec.Reduce == param.Mean {
		if divisor = t.Weight; divisor > math.MaxFloat32 {
			return fmt.Errorf("%w: the weights' sum overflows", param.ErrNonFinite)
		} else if divisor == 0 {
			divisor = float32(math.Inf(1)) // the mean of nothing is a zero gradient
		}
	}
	// The partials' peaks nearly always rule out an overflow, even if all of a
	// table's ids are the same. Only otherwise is the sum worked out twice.
	var bound float32
	for _, leaf := range t.Leaves {
		bound += float32(leaf.Load.peak * float32(max(1, len(leaf.Load.ids.ids))))
	}
	const rounding = 4
	if !(rounding*bound/divisor <= math.MaxFloat32) && !(p.body.peak(t)/divisor <= math.MaxFloat32) {
		return fmt.Errorf("%w: the gradient's %s overflows", param.ErrNonFinite, p.spec.Reduce)
	}
	if !p.spec.Optimizer.Frozen {
		p.mu.Lock()
		p.body.apply(t, divisor, p.rule.Tick(last.Step, last.Scale()))
		p.mu.Unlock()
	}
	return nil
}

// resize returns x with length n and arbitrary contents.
func resize[T any](x []T, n int) []T { return slices.Grow(x[:0], n)[:n] }

func setAll(x []float32, value float32) {
	for i := range x {
		x[i] = value
	}
}
