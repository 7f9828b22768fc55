package formula

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/scanner"
)

var givenNames = []string{"w", "g", "lr", "t", "dim"}

// A variable is what a name means so far.
type variable struct {
	value      *node
	kept       *node // the input that it starts as and ends up in, for w and state
	fixed      bool
	read       bool // since it was last assigned
	assignedAt scanner.Position
}

// A parser builds a formula's graph as it reads.
type parser struct {
	lexer
	graph
	source   Source
	perValue map[string]bool // state that is known not to be a row's

	variables map[string]*variable
	state     []State
	assigned  []string // in the order of their last assignments
	target    string   // of the statement being read
	nesting   int
}

func newParser(s Source, perValue map[string]bool) *parser {
	p := &parser{source: s, perValue: perValue, graph: graph{nodes: map[node]*node{}}}
	w := p.input(ofValue, valuesArray)
	p.variables = map[string]*variable{
		"w":   {value: w, kept: w},
		"g":   {value: p.input(ofValue, gradArray)},
		"lr":  {value: p.input(ofStep, rateScalar), fixed: true},
		"t":   {value: p.input(ofStep, stepScalar), fixed: true},
		"dim": {value: p.input(ofStep, dimScalar), fixed: true},
	}
	for name, x := range s.Constants {
		p.variables[name] = &variable{value: p.constant(x), fixed: true}
	}
	for _, name := range slices.Sorted(maps.Keys(s.State)) {
		p.addState(name)
	}
	return p
}

func (p *parser) addState(name string) {
	l := ofRow
	if p.perValue[name] {
		l = ofValue
	}
	n := p.input(l, firstStateArray+len(p.state))
	p.variables[name] = &variable{value: n, kept: n}
	p.state = append(p.state, State{Name: name, PerRow: l == ofRow, Initial: p.source.State[name]})
}

func (p *parser) parse() error {
	for p.start(p.source.Text); p.kind != scanner.EOF; {
		if !p.accept(";") && !p.accept("\n") {
			p.statement()
		}
	}
	return p.err
}

func (p *parser) statement() {
	if p.kind != scanner.Ident {
		p.want("a name to assign")
	}
	name := p.advance()
	if v := p.variables[name.text]; v != nil && v.fixed {
		p.fail(name.at, "%s cannot be assigned: it is a constant, or one of lr, t and dim", name.text)
	}
	if !slices.Contains([]string{"=", "+=", "-=", "*=", "/="}, p.text) {
		p.want("=, +=, -=, *= or /=")
	}
	p.target = name.text
	op, value := strings.TrimSuffix(p.advance().text, "="), p.expression(0)
	for _, ops := range operators {
		if build := ops[op]; build != nil {
			value = build(&p.graph, []*node{p.lookUp(name), value})
		}
	}
	if p.kind != scanner.EOF && p.kind != ';' && p.kind != '\n' {
		p.want("an operator, a semicolon or a new line")
	}
	p.checkSize(name)
	if p.variables[name.text] == nil {
		p.variables[name.text] = new(variable)
	}
	v := p.variables[name.text]
	if v.assignedAt.IsValid() && !v.read {
		p.fail(v.assignedAt, "%s is assigned here, and then again before it is read", name.text)
	}
	v.value, v.read, v.assignedAt = value, false, name.at
	p.assigned = append(slices.DeleteFunc(p.assigned, func(other string) bool { return other == name.text }), name.text)
}

func (p *parser) checkSize(t token) {
	if len(p.nodes) > maxNodes {
		p.fail(t.at, "the formula has more than %d operations", maxNodes)
	} else if p.reductions > maxReductions {
		p.fail(t.at, "the formula has more than %d reductions", maxReductions)
	}
}

// expression reads operands joined by operators that are at least so tight.
func (p *parser) expression(tightness int) *node {
	if tightness == len(operators) {
		return p.signed()
	}
	x := p.expression(tightness + 1)
	for count := 0; operators[tightness][p.text] != nil; count++ {
		if tightness == 0 && count > 0 {
			p.fail(p.at, "comparisons do not chain; multiply them, as in (a < b)*(b < c)")
			break
		}
		op := p.advance()
		x = operators[tightness][op.text](&p.graph, []*node{x, p.expression(tightness + 1)})
		p.checkSize(op)
	}
	return x
}

// signed reads a power with any signs. As in Python, -a^-b is -(a^(-b)).
func (p *parser) signed() *node {
	for p.kind == '\n' { // an operand is due, so the statement goes on
		p.advance()
	}
	defer func() { p.nesting-- }()
	if p.nesting++; p.nesting > maxNesting {
		p.fail(p.at, "expressions nest more than %d deep", maxNesting)
	}
	if p.accept("-") {
		return p.neg(p.signed())
	} else if p.accept("+") {
		return p.signed()
	}
	x := p.operand()
	if p.accept("^") || p.accept("**") {
		return p.pow(x, p.signed())
	}
	return x
}

func (p *parser) operand() *node {
	switch p.kind {
	case scanner.Int, scanner.Float:
		x, err := strconv.ParseFloat(p.text, 64)
		if err != nil || x > math.MaxFloat32 {
			p.want("a decimal number below 3.4e38")
		}
		p.advance()
		return p.constant(x)
	case scanner.Ident:
		name := p.advance()
		if p.accept("(") {
			return p.call(name)
		}
		return p.lookUp(name)
	case '(':
		p.advance()
		x := p.expression(0)
		if !p.accept(")") {
			p.want("an operator or )")
		}
		return x
	}
	p.want("a number, a name or (")
	return p.constant(0)
}

func (p *parser) lookUp(name token) *node {
	if p.variables[name.text] == nil {
		if name.text != p.target {
			p.fail(name.at, "unknown name %v; known here are %.400s. Give it under constants or state, or assign it first",
				name, strings.Join(slices.Sorted(maps.Keys(p.variables)), ", "))
			return p.constant(0)
		}
		if p.addState(name.text); len(p.state) > MaxState {
			p.fail(name.at, "the formula has more than %d names of state", MaxState)
		}
	}
	v := p.variables[name.text]
	v.read = true
	return v.value
}

func (p *parser) call(name token) *node {
	meanings := functions[name.text]
	if meanings == nil {
		p.fail(name.at, "unknown function %v; there are %s", name, strings.Join(slices.Sorted(maps.Keys(functions)), ", "))
	}
	args := []*node{p.expression(0)}
	for p.accept(",") {
		args = append(args, p.expression(0))
	}
	if !p.accept(")") {
		p.want("an operator, a comma or )")
	}
	if build := meanings[len(args)]; build != nil {
		return build(&p.graph, args)
	}
	var counts []string
	for _, n := range slices.Sorted(maps.Keys(meanings)) {
		counts = append(counts, strconv.Itoa(n))
	}
	p.fail(name.at, "the number of %s's arguments is %d; want %s", name.text, len(args), strings.Join(counts, " or "))
	return args[0]
}
