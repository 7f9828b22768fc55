package formula

import "github.com/gradmesh/gradmesh/internal/kernel"

// An output is a node to be written to an array.
type output struct {
	value *node
	array int
	old   *node // the input that the array holds until then, if any
}

// An emitter writes one program, for values or for rows.
type emitter struct {
	program     kernel.Program
	places      map[*node]kernel.Operand // of what need not be computed
	uses        map[*node]int            // that are still to come
	accumulator *node
	temps       uint16
	free        []kernel.Operand
}

// emit returns a program that writes some outputs. given returns the place of
// a node that the program is not to compute.
func emit(outputs []output, given func(*node) (kernel.Operand, bool)) *kernel.Program {
	e := &emitter{places: map[*node]kernel.Operand{}, uses: map[*node]int{}}
	for _, o := range outputs {
		e.count(o.value, given)
	}
	var late [][2]kernel.Operand
	for _, o := range outputs {
		fresh := !e.has(o.value)
		e.compute(o.value)
		place := array(o.array)
		switch {
		case o.old == nil:
			e.program.Emit(kernel.OpStore, place)
		case e.uses[o.old] == 0:
			e.program.Emit(kernel.OpCommit, place)
		default: // what the array holds is still needed
			late = append(late, [2]kernel.Operand{e.store(), place})
			if fresh {
				e.keep(o.value)
			}
			continue
		}
		if fresh {
			e.places[o.value] = place
		}
	}
	for _, move := range late {
		e.program.Emit(kernel.OpLoad, move[0])
		e.program.Emit(kernel.OpCommit, move[1])
	}
	return &e.program
}

func (e *emitter) count(n *node, given func(*node) (kernel.Operand, bool)) {
	if n == nil {
		return
	}
	if e.uses[n]++; e.uses[n] > 1 {
		return
	}
	if place, ok := given(n); ok {
		e.places[n] = place
	} else {
		e.count(n.a, given)
		e.count(n.b, given)
	}
}

func (e *emitter) has(n *node) bool {
	_, ok := e.places[n]
	return ok
}

// use returns a node's place, which the next instruction may be the last to read.
func (e *emitter) use(n *node) kernel.Operand {
	place := e.places[n]
	if e.uses[n]--; e.uses[n] == 0 && place.Kind == kernel.Temp {
		e.free = append(e.free, place)
	}
	return place
}

// compute brings a node into the accumulator, for one of its uses.
func (e *emitter) compute(n *node) {
	switch op, a, b := n.op, n.a, n.b; {
	case e.has(n):
		if place := e.use(n); e.accumulator != n {
			e.program.Emit(kernel.OpLoad, place)
		}
	case b == nil:
		e.load(a)
		e.program.Emit(op, kernel.Operand{})
		e.uses[n]--
	case e.isScaled(n):
		e.emitScaled(kernel.OpLoad, n)
	case op == kernel.OpAdd && (e.isScaled(a) || e.isScaled(b)):
		if !e.isScaled(b) {
			a, b = b, a
		}
		e.load(a)
		e.emitScaled(op, b)
		e.uses[n]--
	default:
		if e.has(a) && (!e.has(b) || b == e.accumulator) {
			op, a, b = op.Mirror(), b, a
		}
		if !e.has(b) {
			e.uses[b]++
			e.load(b)
		}
		e.load(a)
		e.program.Emit(op, e.use(b))
		e.uses[n]--
	}
	e.accumulator = n
}

// isScaled reports whether a node is a product for EmitScaled: one that is
// needed once, of a scalar and something that is at hand.
func (e *emitter) isScaled(n *node) bool {
	return n.op == kernel.OpMul && e.uses[n] == 1 && !e.has(n) && e.has(n.a) && e.has(n.b) && min(n.a.level, n.b.level) == ofStep
}

func (e *emitter) emitScaled(op kernel.Op, n *node) {
	x, scale := n.a, n.b
	if x.level == ofStep {
		x, scale = scale, x
	}
	e.program.EmitScaled(op, e.use(x), e.use(scale))
	e.uses[n]--
}

// load is compute, and keeps the node for its other uses.
func (e *emitter) load(n *node) {
	if e.compute(n); !e.has(n) {
		e.keep(n)
	}
}

func (e *emitter) keep(n *node) {
	if e.uses[n] > 0 {
		e.places[n] = e.store()
	}
}

// store puts the accumulator in a temporary.
func (e *emitter) store() kernel.Operand {
	if len(e.free) == 0 {
		e.free = append(e.free, kernel.Operand{Kind: kernel.Temp, Index: e.temps})
		e.temps++
	}
	place := e.free[len(e.free)-1]
	e.free = e.free[:len(e.free)-1]
	e.program.Emit(kernel.OpStore, place)
	return place
}
