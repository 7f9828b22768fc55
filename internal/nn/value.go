package nn

import "github.com/gradmesh/gradmesh/internal/device"

// A value is a matrix that the forward pass computed, with its gradient. The
// operations here each note their own backward step, so a layer that is made
// of them needs none.
type value struct {
	m, grad device.Matrix // contiguous
	begun   bool          // something has been written to grad
	fixed   bool          // no parameter lies behind it, so it needs no gradient
	items   *items        // nil if there is a row for each example
}

// items says which rows of a ragged value belong to which example and lane.
type items struct {
	offsets []int32 // example i has rows offsets[i] to offsets[i+1]
	lanes   []int32
}

// like returns a value with the rows of another.
func (p *Pass) like(v *value, cols int) *value {
	return &value{m: p.dev.New(v.m.Rows, cols), items: v.items}
}

func (p *Pass) backward(step func()) {
	if p.training {
		p.node.tape = append(p.node.tape, step)
	}
}

// gradOf returns where a share of v's gradient goes, and whether it is to be
// added to earlier ones.
func (p *Pass) gradOf(v *value) (grad device.Matrix, accumulate bool) {
	if v.grad.Absent() {
		v.grad = p.dev.New(v.m.Rows, v.m.Cols)
	}
	accumulate, v.begun = v.begun, true
	return v.grad, accumulate
}

// give adds a share to v's gradient.
func (p *Pass) give(v *value, e device.Expr) {
	if !v.fixed {
		var grad device.Matrix
		grad, e.Accumulate = p.gradOf(v)
		p.dev.Map(grad, e)
	}
}

func scaled(m device.Matrix, by float32) device.Expr {
	return device.Expr{Op: device.Scale, A: m, Number: by}
}

func product(a, b device.Matrix) device.Expr { return device.Expr{Op: device.Mul, A: a, B: b} }

func (p *Pass) compute(e device.Expr) device.Matrix {
	m := p.dev.New(e.A.Rows, e.A.Cols)
	p.dev.Map(m, e)
	return m
}

func (p *Pass) rowDots(a, b device.Matrix) device.Matrix {
	m := p.dev.New(a.Rows, 1)
	p.dev.Dot(m, a, b)
	return m
}

func (p *Pass) scale(x *value, by float32) *value {
	y := &value{m: p.compute(scaled(x.m, by)), items: x.items}
	p.backward(func() { p.give(x, scaled(y.grad, by)) })
	return y
}

func (p *Pass) add(a, b *value) *value {
	y := &value{m: p.compute(device.Expr{Op: device.Add, A: a.m, B: b.m}), items: a.items}
	p.backward(func() {
		p.give(a, scaled(y.grad, 1))
		p.give(b, scaled(y.grad, 1))
	})
	return y
}

// shift adds a parameter of one row to every row.
func (p *Pass) shift(x *value, bias *Param) *value {
	y := &value{m: p.compute(device.Expr{Op: device.Add, A: x.m, B: p.tensor(bias)}), items: x.items}
	p.backward(func() {
		p.credit(bias, device.Matrix{}, y.grad, x.items)
		p.give(x, scaled(y.grad, 1))
	})
	return y
}

func (p *Pass) multiply(a, b *value) *value {
	y := &value{m: p.compute(product(a.m, b.m)), items: a.items}
	p.backward(func() {
		p.give(a, product(y.grad, b.m))
		p.give(b, product(y.grad, a.m))
	})
	return y
}

func (p *Pass) dot(a, b *value) *value {
	y := &value{m: p.rowDots(a.m, b.m), items: a.items}
	p.backward(func() {
		if a == b {
			p.give(a, product(a.m, p.compute(scaled(y.grad, 2))))
			return
		}
		p.give(a, product(b.m, y.grad))
		p.give(b, product(a.m, y.grad))
	})
	return y
}
