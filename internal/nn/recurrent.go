package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A recurrence is a plain recurrent layer or a GRU.
type recurrence struct {
	input   affine // without a weight, the input goes in as it is
	state   affine
	gated   bool
	reverse bool
	pool    string
}

// buildRecurrent builds h = f(x·U + h·W + b), where U is there only with units.
func buildRecurrent(b *builder, l *Layer, in []shape) (shape, forward, error) {
	f, err := activation(cmp.Or(l.Activation, "tanh"))
	if err != nil {
		return shape{}, nil, err
	}
	return b.recurrence(l, in[0], cmp.Or(l.Units, in[0].width), &recurrence{state: affine{activation: f}})
}

func buildGRU(b *builder, l *Layer, in []shape) (shape, forward, error) {
	return b.recurrence(l, in[0], l.Units, &recurrence{gated: true})
}

func (b *builder) recurrence(l *Layer, in shape, units int, r *recurrence) (shape, forward, error) {
	r.reverse, r.pool = l.Reverse, cmp.Or(l.Pool, poolNone)
	if !slices.Contains([]string{poolNone, poolLast, poolMean, poolMax, poolSum}, r.pool) {
		return shape{}, nil, fmt.Errorf("pool must be none, last, mean, max or sum, not %q", l.Pool)
	}
	err := cmp.Or(perID(l, in), b.ordered(l), size("units", units))
	cols := units
	if r.gated {
		cols *= 3
	}
	param := func(suffix string, role Role, rows int) (p *Param) {
		if err == nil { // PyTorch takes the fan-in of all from the units
			p, err = b.param(l, suffix, Param{Role: role, Rows: uint64(rows), Cols: cols, FanIn: units})
		}
		return p
	}
	if l.Units != 0 {
		r.input.weight = param(".input_weight", Weight, in.width)
	}
	if r.gated {
		r.input.bias = param(".input_bias", Bias, 1)
	}
	r.state.weight, r.state.bias = param(".weight", Weight, units), param(".bias", Bias, 1)
	out := shape{width: units, dim: units}
	if r.pool == poolNone {
		out = shape{width: units, items: in.items}
	}
	return out, func(p *Pass, in []*value) *value { return r.run(p, in[0]) }, err
}

func (r *recurrence) run(p *Pass, x *value) *value {
	if r.input.weight != nil {
		x = r.input.run(p, x)
	}
	t := p.timeline(x.items.offsets, r.reverse)
	states := r.states(p, x, t)
	switch units := states.m.Cols; r.pool {
	case poolNone:
		y := p.gather(states, x.m.Rows, units, kernel.Picks{Rows: t.after})
		y.items = x.items
		return y
	case poolLast:
		return p.gather(states, p.n, units, kernel.Picks{Rows: t.final})
	default:
		return p.reduce(states, units, kernel.Picks{Offsets: x.items.offsets, Rows: t.after}, r.pool)
	}
}

// states returns all the states of a timeline.
func (r *recurrence) states(p *Pass, x *value, t *timeline) *value {
	weight, bias, ids := p.tensor(r.state.weight), p.tensor(r.state.bias), x.m.Rows
	h := &value{m: p.dev.New(p.n+ids, weight.Rows)}
	// The input's and the state's terms have a row for each state. A plain layer
	// adds them up in the place of the state, and needs no more memory.
	fromInput, fromState := h.m, h.m
	if r.gated {
		fromInput, fromState = p.dev.New(h.m.Rows, weight.Cols), p.dev.New(h.m.Rows, weight.Cols)
	}
	p.clear(h.m.Band(0, p.n))
	p.dev.Gather(fromInput.Band(p.n, ids), x.m, kernel.Picks{Rows: t.ids}, 1, false)
	for step := 1; step <= t.steps(); step++ {
		from, to, rows := t.step(step)
		state := h.m.Band(from, rows)
		op := device.Product{A: state, B: weight, Bias: bias, Activation: r.state.activation, Accumulate: !r.gated, Steady: true}
		if step == 1 { // the state is zeros
			op.A, op.B = state.Columns(0, 0), weight.Band(0, 0)
		}
		if p.dev.MatMul(fromState.Band(to, rows), op); r.gated {
			p.dev.Gates(h.m.Band(to, rows), state, fromInput.Band(to, rows), fromState.Band(to, rows))
		}
	}
	p.backward(func() {
		// Each term's gradient takes the term's place, or else that of the state's gradient.
		if !r.gated {
			fromInput, fromState = h.grad, h.grad
		}
		for step := t.steps(); step >= 1; step-- {
			from, to, rows := t.step(step)
			dstate, dnext, dterm := h.grad.Band(from, rows), h.grad.Band(to, rows), fromState.Band(to, rows)
			if r.gated {
				p.dev.GatesGrad(dstate, dnext, h.m.Band(from, rows), fromInput.Band(to, rows), dterm)
			} else {
				p.dev.Map(dterm, device.Expr{Op: device.Derive, A: dnext, B: h.m.Band(to, rows), Activation: r.state.activation})
			}
			if step > 1 {
				p.dev.MatMul(dstate, device.Product{A: dterm, B: weight, TransposeB: true, Accumulate: true, Steady: true})
			}
		}
		r.credit(p, x, h, t, fromInput, fromState)
	})
	return h
}

// credit hands on the gradients of the input's and the state's terms. A timeline
// mixes the lanes, so they go back to the order of the ids first, each into
// memory that has served its purpose.
func (r *recurrence) credit(p *Pass, x, h *value, t *timeline, dinput, dstate device.Matrix) {
	byID := func(dst, src device.Matrix, rows []int32) device.Matrix {
		dst = dst.Band(0, x.m.Rows)
		p.dev.Gather(dst, src, kernel.Picks{Rows: rows}, 1, false)
		return dst
	}
	var dz device.Matrix
	if r.input.weight != nil { // then x is this layer's own
		dz = byID(x.m, dinput, t.after)
		x.grad = dz
	} else {
		dz = byID(p.dev.New(x.m.Rows, x.m.Cols), dinput, t.after)
		p.give(x, scaled(dz, 1))
	}
	if r.gated {
		dz = byID(dinput, dstate, t.after)
	}
	p.credit(r.state.bias, device.Matrix{}, dz, x.items)
	p.credit(r.state.weight, byID(h.grad, h.m, t.before), dz, x.items)
}
