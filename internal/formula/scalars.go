package formula

import (
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A prelude works out, in float64, the scalars that change from step to step.
type prelude struct {
	registers []float64 // as each step starts: the inputs, then constants and room
	code      []scalarOp
	results   []int // registers
	varying   []int // which of the plan's scalars the results are
}

type scalarOp struct {
	op        kernel.Op
	dst, a, b int
}

func newPrelude(scalars []*node, dim int) prelude {
	p, register := prelude{registers: []float64{dimScalar: float64(dim)}}, map[*node]int{}
	for _, n := range beneath(scalars) {
		if n.kind == input {
			register[n] = n.index
			continue
		}
		register[n], p.registers = len(p.registers), append(p.registers, n.number())
		if n.kind == operation {
			p.code = append(p.code, scalarOp{n.op, register[n], register[n.a], register[n.b]})
		}
	}
	for i, n := range scalars {
		if n.kind != constant {
			p.results, p.varying = append(p.results, register[n]), append(p.varying, i)
		}
	}
	return p
}

// Scalars returns all that Run needs to know of a step, counted from 1. It
// reuses the memory of room, which an earlier call may have returned.
func (p *prelude) Scalars(room []float64, step uint64, rate float64) []float64 {
	room = slices.Grow(room[:0], len(p.results))[:len(p.results)]
	room = append(room, p.registers...)
	results, r := room[:len(p.results)], room[len(p.results):]
	r[rateScalar], r[stepScalar] = rate, float64(step)
	for _, c := range p.code {
		r[c.dst] = kernel.Compute(c.op, r[c.a], r[c.b])
	}
	for i, register := range p.results {
		results[i] = r[register]
	}
	return results
}
