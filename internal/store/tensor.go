package store

import (
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
)

const (
	// spanValues is how many values go through the kernels together: few
	// enough that they, their state and their gradient stay in the first cache.
	spanValues = 1024
	// blockValues is how many values a thread takes at a time.
	blockValues = 16 * spanValues
	// streamValues is the same for work as light as a copy.
	streamValues = 16 * blockValues
)

// A tensor is flat arrays: the values, then each slot of the rule's state.
type tensor struct {
	spec    param.Spec
	rule    *update.Rule[float32]
	threads int
	dim     int
	arrays  [][]float32
	memory  mapping // behind the arrays, unless they are small

	span, block int // in values; multiples of dim if the rule needs rows

	taking
	applyBlock func(int) // applyOne, bound once to save an allocation a step
}

func newTensor(spec param.Spec, rule *update.Rule[float32], threads int) (*tensor, error) {
	t := &tensor{spec: spec, rule: rule, threads: threads, dim: spec.Dim(), span: spanValues}
	t.applyBlock = t.applyOne
	if rule.NeedsRows() {
		t.span = max(1, spanValues/t.dim) * t.dim
	}
	t.block = max(1, blockValues/t.span) * t.span

	const lineValues = lineBytes / 4
	widths, total := arrayWidths(rule, t.dim), 0
	for _, width := range widths {
		total += roundUp(spec.Bound()*width, lineValues)
	}
	var all []float32
	if 4*total < hugePageBytes {
		all = make([]float32, total)
	} else {
		var err error
		if t.memory, err = newMapping(4*total, true); err != nil {
			return nil, fmt.Errorf("%w: %w", param.ErrLimit, err)
		}
		all = viewAs[float32](t.memory.bytes)
	}
	for _, width := range widths {
		n := spec.Bound() * width
		t.arrays, all = append(t.arrays, all[:n:n]), all[roundUp(n, lineValues):]
	}
	return t, nil
}

// arrayWidths returns how many numbers a row has in each array.
func arrayWidths(rule *update.Rule[float32], dim int) []int {
	widths := []int{dim}
	for _, slot := range rule.Slots() {
		widths = append(widths, slot.Width(dim))
	}
	return widths
}

// start gives a new tensor its first state, and values: the given ones if any.
func (t *tensor) start(values []float32) {
	for i, slot := range t.rule.Slots() {
		if slot.Initial != 0 {
			setAll(t.arrays[1+i], float32(slot.Initial))
		}
	}
	if values != nil {
		copy(t.arrays[0], values)
		return
	}
	initializer, rows, batch := param.NewInitializer[float32](&t.spec), t.spec.Bound(), max(1, blockValues/t.dim)
	parallel.For(t.threads, pieces(rows, batch), func(i int) {
		for row := i * batch; row < min((i+1)*batch, rows); row++ {
			initializer.Row(t.arrays[0][row*t.dim:][:t.dim], uint64(row))
		}
	})
}

func (t *tensor) free() { t.memory.unmap() }

func (t *tensor) pull(dst []float32, _ []uint64, _ bool) {
	const piece = streamValues
	if len(dst) <= piece {
		copy(dst, t.arrays[0])
		return
	}
	parallel.For(t.threads, pieces(len(dst), piece), func(i int) {
		copy(dst[i*piece:min((i+1)*piece, len(dst))], t.arrays[0][i*piece:])
	})
}

// part returns what an array holds for the values [from, to).
func (t *tensor) part(array, from, to int) []float32 {
	if array > 0 && t.rule.Slots()[array-1].PerRow {
		from, to = from/t.dim, to/t.dim
	}
	return t.arrays[array][from:to]
}

func (t *tensor) read(b *param.Block) {
	for i, dst := range b.Arrays {
		copy(dst, param.Bytes(t.part(i, b.From, b.To)))
	}
}

func (t *tensor) write(b *param.Block) {
	for i, src := range b.Arrays {
		copy(param.Bytes(t.part(i, b.From, b.To)), src)
	}
}

func (t *tensor) peak(tr *tree) float32 {
	var a adder
	var peak float32
	for from, n := 0, len(t.arrays[0]); from < n; from += t.span {
		peak = max(peak, kernel.Peak(a.sum(tr, gradsOf, from, min(from+t.span, n))))
	}
	return peak
}

func (t *tensor) apply(tr *tree, divisor float32, tick update.Tick) {
	t.taking = taking{tr, divisor, tick}
	parallel.For(t.threads, pieces(len(t.arrays[0]), t.block), t.applyBlock)
	t.taking = taking{}
}

// A tensorBench is one thread's working memory for a tensor's step.
type tensorBench struct {
	grads, counts adder
	scratch       []float32
	span          update.Span[float32]
}

var tensorBenches = sync.Pool{New: func() any { return new(tensorBench) }}

func (t *tensor) applyOne(block int) {
	b := tensorBenches.Get().(*tensorBench)
	defer tensorBenches.Put(b)
	b.scratch = resize(b.scratch, t.span)
	end := min((block+1)*t.block, len(t.arrays[0]))
	for from := block * t.block; from < end; from += t.span {
		to := min(from+t.span, end)
		b.span.Values = t.part(0, from, to)
		for i := range t.rule.Slots() {
			b.span.State[i] = t.part(1+i, from, to)
		}
		var counts []float32
		if t.rule.NeedsCounts() {
			counts = b.counts.sum(t.tree, countsOf, from/t.dim, to/t.dim)
		}
		t.rule.Apply(t.tick, &b.span, b.grads.sum(t.tree, gradsOf, from, to), counts, t.divisor, b.scratch)
	}
}

func gradsOf(l *load) []float32  { return l.grads }
func countsOf(l *load) []float32 { return l.counts }

// An adder adds up dense partials along their tree.
type adder struct {
	sums  [][]float32 // for each leaf, the sum of the subtree that starts there
	stack [][]float32 // memory for the sums that are not yet used up
}

// sum returns the total of the leaves' [from, to). The result is read-only,
// and valid until the next call.
func (a *adder) sum(t *tree, of func(*load) []float32, from, to int) []float32 {
	a.sums = a.sums[:0]
	for i := range t.Leaves {
		a.sums = append(a.sums, of(t.Leaves[i].Load)[from:to])
	}
	depth := 0
	for _, m := range t.Merges {
		// An operand of more than one leaf is on top of the stack.
		depth -= min(1, m.Middle-m.From-1) + min(1, m.To-m.Middle-1)
		if depth == len(a.stack) {
			a.stack = append(a.stack, nil)
		}
		a.stack[depth] = resize(a.stack[depth], to-from)
		kernel.Add(a.stack[depth], a.sums[m.From], a.sums[m.Middle])
		a.sums[m.From] = a.stack[depth]
		depth++
	}
	return a.sums[0]
}

// pieces returns how many pieces of the given size it takes to cover n.
func pieces(n, size int) int { return (n + size - 1) / size }

func roundUp(n, unit int) int { return pieces(n, unit) * unit }
