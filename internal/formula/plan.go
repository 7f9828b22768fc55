package formula

import (
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A plan is a formula's work, sorted by how often it is done.
//
// Programs for values and for rows number their arrays alike: the inputs, then
// buffers. A buffer has a number for each value and one for each row, and a
// spread or a reduction fills one side from the other.
type plan struct {
	scalars []*node // what the programs are given, once a step
	arrays  int
	stages  []stage
	last    *kernel.Program // for the rows' own state
}

// A stage is a pass over the values. It computes again whatever it shares with
// an earlier one, so that a row of any length needs no memory of that length.
type stage struct {
	rows       *kernel.Program
	spreads    []int
	values     *kernel.Program
	reductions []buffer
}

type buffer struct {
	*node
	array int
}

// A planner is a plan in the making.
type planner struct {
	plan
	reduced, spread map[*node]int
	toSpread        []output // for the stage being planned
}

func (f *Formula) plan() plan {
	p := &planner{plan: plan{arrays: firstStateArray + len(f.State)}, reduced: map[*node]int{}, spread: map[*node]int{}}
	var ofValues, ofRows []output
	var roots []*node
	for _, r := range f.results {
		if o := (output{r.value, r.array.index, r.array}); r.array.level == ofRow {
			ofRows = append(ofRows, o)
		} else {
			ofValues = append(ofValues, o)
		}
		roots = append(roots, r.value)
	}
	reductions := slices.DeleteFunc(beneath(roots), func(n *node) bool { return n.kind != reduction })
	for depth := 1; len(p.reduced) < len(reductions); depth++ {
		var buffers []buffer
		var operands []output
		for _, n := range reductions {
			if n.stage == depth {
				p.reduced[n] = p.newBuffer()
				buffers, operands = append(buffers, buffer{n, p.reduced[n]}), append(operands, output{value: n.a, array: p.reduced[n]})
			}
		}
		p.addStage(operands, buffers)
	}
	p.addStage(ofValues, nil)
	p.last = emit(ofRows, p.forRows)
	return p.plan
}

// beneath lists some nodes and all that they are made of, each after its operands.
func beneath(roots []*node) (nodes []*node) {
	seen := map[*node]bool{nil: true}
	var visit func(*node)
	visit = func(n *node) {
		if !seen[n] {
			seen[n] = true
			visit(n.a)
			visit(n.b)
			nodes = append(nodes, n)
		}
	}
	for _, n := range roots {
		visit(n)
	}
	return nodes
}

func (p *planner) newBuffer() int {
	p.arrays++
	return p.arrays - 1
}

func (p *planner) addStage(outputs []output, reductions []buffer) {
	p.toSpread = nil
	s := stage{values: emit(outputs, p.forValues), reductions: reductions}
	s.rows = emit(p.toSpread, p.forRows)
	for _, o := range p.toSpread {
		s.spreads = append(s.spreads, o.array)
	}
	p.stages = append(p.stages, s)
}

func array(index int) kernel.Operand { return kernel.Operand{Kind: kernel.Array, Index: uint16(index)} }

func (p *planner) forValues(n *node) (kernel.Operand, bool) {
	if n.level != ofRow {
		return p.forRows(n)
	}
	if p.spread[n] == 0 {
		p.spread[n] = p.newBuffer()
		p.toSpread = append(p.toSpread, output{value: n, array: p.spread[n]})
	}
	return array(p.spread[n]), true
}

func (p *planner) forRows(n *node) (kernel.Operand, bool) {
	switch {
	case n.level == ofStep:
		if !slices.Contains(p.scalars, n) {
			p.scalars = append(p.scalars, n)
		}
		return kernel.Operand{Kind: kernel.Scalar, Index: uint16(slices.Index(p.scalars, n))}, true
	case n.kind == reduction:
		return array(p.reduced[n]), true
	}
	return array(n.index), n.kind == input
}
