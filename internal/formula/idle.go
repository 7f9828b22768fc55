package formula

import (
	"math"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// keepsIdleRows tries to prove that a step with a zero gradient ends with every
// array as it was, or else with NaN in one, which fails it. Only then may a
// table pass over the rows that a step does not touch.
func keepsIdleRows(results []result) bool {
	p := proof{}
	for _, r := range results {
		if p.of(r.value).equals != r.array {
			return false
		}
	}
	return true
}

// A proof has what is known of some nodes when the gradient is zero.
type proof map[*node]fact

// A fact is that a node equals another, which may be itself.
type fact struct {
	equals *node
	orNaN  bool // as zero times an infinity is
}

func number(x float64) *node { return &node{bits: math.Float64bits(x)} }

func (p proof) of(n *node) fact {
	f, ok := p[n]
	if ok {
		return f
	}
	switch f = (fact{equals: n}); {
	case n.kind == input && n.level == ofValue && n.index == gradArray:
		f.equals = number(0)
	case n.kind == reduction && p.of(n.a).equals.is(0):
		f = p.of(n.a)
	case n.kind == operation:
		a, b := p.of(n.a), fact{equals: number(0)}
		if n.b != nil {
			b = p.of(n.b)
		}
		if simpler := simplify(n.op, a, b); simpler.equals != nil {
			f = simpler
		}
	}
	p[n] = f
	return f
}

// simplify returns what is known of an operation, if anything.
func simplify(op kernel.Op, a, b fact) fact {
	x, y, orNaN := a.equals, b.equals, a.orNaN || b.orNaN
	switch {
	case op == kernel.OpKeep && x.is(0), op == kernel.OpKeep && y.is(1) && !b.orNaN:
		return a
	case op == kernel.OpKeep && y.is(0) && !b.orNaN:
		return b
	case orNaN && op >= kernel.OpLess && op <= kernel.OpPick: // these would hide the NaN
	case x.kind == constant && y.kind == constant:
		// It has to hold for either type of float.
		z := kernel.Compute(op, x.number(), y.number())
		if z == float64(kernel.Compute(op, float32(x.number()), float32(y.number()))) {
			return fact{number(z), orNaN}
		}
	case op == kernel.OpMul && (x.is(0) || y.is(0)), op == kernel.OpDiv && x.is(0):
		return fact{number(0), true}
	case (op == kernel.OpAdd || op == kernel.OpSub) && y.is(0), (op == kernel.OpMul || op == kernel.OpDiv) && y.is(1):
		return fact{x, orNaN}
	case op == kernel.OpAdd && x.is(0), op == kernel.OpMul && x.is(1):
		return fact{y, orNaN}
	}
	return fact{}
}
