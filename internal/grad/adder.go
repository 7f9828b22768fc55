package grad

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
)

// SpanValues is how many values go through the kernels together: few enough
// that they, their state and their gradient stay in the first cache.
const SpanValues = 1024

// An Adder adds up a tensor's partials along their tree, a span at a time. Its
// results are read-only, and valid until its next call.
type Adder struct {
	sums  [][]byte // for each leaf, the sum of the subtree that starts there
	stack [][]byte // memory for the sums that are not yet used up
}

// Values returns the sum of the leaves' values [from, to).
func (a *Adder) Values(f *Form, t *Tree, from, to int) []byte {
	if len(t.Leaves) == 1 || f.lastWins {
		return Last(t)[from*f.size : to*f.size]
	}
	for i := range t.Leaves {
		a.sums = append(a.sums, t.Leaves[i].Load.Values[from*f.size:to*f.size])
	}
	return a.total(f.typ, t)
}

// Counts returns the sum of the leaves' counts of the rows [from, to).
func (a *Adder) Counts(t *Tree, from, to int) []float32 {
	for i := range t.Leaves {
		a.sums = append(a.sums, param.Bytes(t.Leaves[i].Load.Counts[from:to]))
	}
	return param.Numbers[float32](a.total(param.Float32, t))
}

// Last returns the values of a tree's highest lanes.
func Last(t *Tree) []byte { return t.Leaves[len(t.Leaves)-1].Load.Values }

// total adds up a.sums, and empties it.
func (a *Adder) total(typ param.Type, t *Tree) []byte {
	depth := 0
	for _, m := range t.Merges {
		// An operand of more than one leaf is on top of the stack.
		depth -= min(1, m.Middle-m.From-1) + min(1, m.To-m.Middle-1)
		if depth == len(a.stack) {
			a.stack = append(a.stack, nil)
		}
		a.stack[depth] = resize(a.stack[depth], len(a.sums[0]))
		add(typ, a.stack[depth], a.sums[m.From], a.sums[m.Middle])
		a.sums[m.From] = a.stack[depth]
		depth++
	}
	total := a.sums[0]
	clear(a.sums)
	a.sums = a.sums[:0]
	return total
}

func add(typ param.Type, dst, a, b []byte) {
	switch {
	case typ == param.Float32:
		kernel.Add(param.Numbers[float32](dst), param.Numbers[float32](a), param.Numbers[float32](b))
	case typ == param.Float64:
		addAs[float64](dst, a, b)
	case typ.Size() == 4: // integers wrap, so their sign makes no difference
		addAs[uint32](dst, a, b)
	default:
		addAs[uint64](dst, a, b)
	}
}

func addAs[T param.Number](dst, a, b []byte) {
	sums := param.Numbers[T](dst)
	x, y := param.Numbers[T](a)[:len(sums)], param.Numbers[T](b)[:len(sums)]
	for i := range sums {
		sums[i] = x[i] + y[i]
	}
}
