package formula

import (
	"math"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A node is an expression. Equal expressions are one node.
type node struct {
	kind  kind
	level level
	op    kernel.Op // of an operation; OpAdd or OpMax for a reduction
	a, b  *node
	bits  uint64 // of a constant
	index int    // of an input, among the arrays or among the scalars
	stage int    // how deeply reductions nest in it
}

type kind uint8

const (
	constant kind = iota
	input
	operation
	reduction
)

// A level says what an expression has one number for.
type level uint8

const (
	ofStep level = iota
	ofRow
	ofValue
)

// The indexes of the inputs.
const (
	valuesArray, gradArray, firstStateArray = 0, 1, 2
	rateScalar, stepScalar, dimScalar       = 0, 1, 2
)

func (n *node) number() float64 { return math.Float64frombits(n.bits) }

func (n *node) is(x float64) bool { return n.kind == constant && n.number() == x }

// A graph makes nodes, and spells out the language's functions in the kernel's
// operations.
type graph struct {
	nodes      map[node]*node
	reductions int
}

func (g *graph) intern(n node) *node {
	if g.nodes[n] == nil {
		if g.nodes[n] = &n; n.kind == reduction {
			g.reductions++
		}
	}
	return g.nodes[n]
}

func (g *graph) constant(x float64) *node { return g.intern(node{bits: math.Float64bits(x)}) }

func (g *graph) input(l level, index int) *node {
	return g.intern(node{kind: input, level: l, index: index})
}

func (g *graph) unary(op kernel.Op, a *node) *node {
	if a.kind == constant {
		return g.constant(kernel.Compute(op, a.number(), 0))
	}
	return g.intern(node{kind: operation, level: a.level, stage: a.stage, op: op, a: a})
}

func (g *graph) binary(op kernel.Op, a, b *node) *node {
	switch {
	case a.kind == constant && b.kind == constant:
		return g.constant(kernel.Compute(op, a.number(), b.number()))
	case op == kernel.OpMul && a.is(1):
		return b
	case op == kernel.OpMul && b.is(1):
		return a
	}
	return g.intern(node{kind: operation, level: max(a.level, b.level), stage: max(a.stage, b.stage), op: op, a: a, b: b})
}

func (g *graph) reduce(op kernel.Op, a *node) *node {
	return g.intern(node{kind: reduction, level: ofRow, stage: a.stage + 1, op: op, a: a})
}

func (g *graph) mul(a, b *node) *node { return g.binary(kernel.OpMul, a, b) }
func (g *graph) neg(a *node) *node    { return g.mul(a, g.constant(-1)) }
func (g *graph) not(a *node) *node    { return g.binary(kernel.OpEqual, a, g.constant(0)) }

// div saves the divider, which is what a rule waits for, where it can.
func (g *graph) div(a, b *node) *node {
	if a.level != ofStep && b.level == ofStep {
		return g.mul(a, g.binary(kernel.OpDiv, g.constant(1), b))
	}
	return g.binary(kernel.OpDiv, a, b)
}

func (g *graph) mod(a, b *node) *node {
	return g.binary(kernel.OpSub, a, g.mul(b, g.unary(kernel.OpFloor, g.binary(kernel.OpDiv, a, b))))
}

func (g *graph) where(test, yes, no *node) *node {
	switch {
	case test.is(0):
		return no
	case test.kind == constant:
		return yes
	case test.level == ofStep: // it might round to zero on its way to the arrays
		test = g.not(g.not(test))
	}
	return g.binary(kernel.OpAdd, g.binary(kernel.OpKeep, yes, test), g.binary(kernel.OpKeep, no, g.not(test)))
}

func (g *graph) pow(x, y *node) *node {
	one, n := g.constant(1), math.Abs(y.number())
	switch simple := y.kind == constant && (n == 0.5 || n == math.Floor(n) && n <= 64); {
	case simple && y.number() < 0:
		return g.binary(kernel.OpDiv, one, g.pow(x, g.constant(n)))
	case simple && n == 0.5:
		return g.unary(kernel.OpSqrt, x)
	case simple:
		power := one
		for bits := int(n); bits > 0; bits >>= 1 {
			if bits&1 != 0 {
				power = g.mul(power, x)
			}
			x = g.mul(x, x)
		}
		return power
	}
	magnitude := g.unary(kernel.OpExp, g.mul(y, g.unary(kernel.OpLog, g.unary(kernel.OpAbs, x))))
	parity := g.mod(y, g.constant(2))
	ofNegative := g.where(parity, g.where(g.binary(kernel.OpEqual, parity, one), g.constant(-1), g.constant(math.NaN())), one)
	return g.where(y, g.mul(magnitude, g.where(g.binary(kernel.OpLess, x, g.constant(0)), ofNegative, one)), one)
}

// A function builds a call from its arguments.
type function func(g *graph, x []*node) *node

func direct(op kernel.Op) function {
	return func(g *graph, x []*node) *node {
		if len(x) == 1 {
			return g.unary(op, x[0])
		}
		return g.binary(op, x[0], x[1])
	}
}

func method(m func(g *graph, a, b *node) *node) function {
	return func(g *graph, x []*node) *node { return m(g, x[0], x[1]) }
}

// functions has each name's meanings, by the number of arguments.
var functions = map[string]map[int]function{
	"abs": {1: direct(kernel.OpAbs)}, "sign": {1: direct(kernel.OpSign)}, "floor": {1: direct(kernel.OpFloor)},
	"sqrt": {1: direct(kernel.OpSqrt)}, "exp": {1: direct(kernel.OpExp)}, "log": {1: direct(kernel.OpLog)},
	"tanh": {1: direct(kernel.OpTanh)}, "pow": {2: method((*graph).pow)},

	"where": {3: func(g *graph, x []*node) *node { return g.where(x[0], x[1], x[2]) }},
	"clip": {3: func(g *graph, x []*node) *node {
		return g.binary(kernel.OpMin, g.binary(kernel.OpMax, x[0], x[1]), x[2])
	}},
	"min": {2: direct(kernel.OpMin), 1: func(g *graph, x []*node) *node { return g.neg(g.reduce(kernel.OpMax, g.neg(x[0]))) }},
	"max": {2: direct(kernel.OpMax), 1: func(g *graph, x []*node) *node { return g.reduce(kernel.OpMax, x[0]) }},
	"sum": {1: func(g *graph, x []*node) *node { return g.reduce(kernel.OpAdd, x[0]) }},
	"mean": {1: func(g *graph, x []*node) *node {
		return g.binary(kernel.OpDiv, g.reduce(kernel.OpAdd, x[0]), g.input(ofStep, dimScalar))
	}},
	"norm": {1: func(g *graph, x []*node) *node {
		return g.unary(kernel.OpSqrt, g.reduce(kernel.OpAdd, g.mul(x[0], x[0])))
	}},
}

// The operators, from the loosest to the tightest. Signs and powers come after.
var operators = []map[string]function{
	{
		"<": direct(kernel.OpLess), ">": direct(kernel.OpGreater), "<=": direct(kernel.OpAtMost), ">=": direct(kernel.OpAtLeast),
		"==": direct(kernel.OpEqual), "!=": func(g *graph, x []*node) *node { return g.not(g.binary(kernel.OpEqual, x[0], x[1])) },
	},
	{"+": direct(kernel.OpAdd), "-": direct(kernel.OpSub)},
	{"*": direct(kernel.OpMul), "/": method((*graph).div), "%": method((*graph).mod)},
}
