package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() { files["update_program"] = programKernel }

// More predicates for compare.
const (
	atMost    = 0x12
	unordered = 0x03 // either side is NaN
	unequal   = 0x04 // true for NaN
)

// operations follow package kernel's Compute, in the order of its Ops. The two
// that store come next, then the functions, then the two that scale.
var operations = []func(f *formula, a, b vec) vec{
	nil, nil, nil, nil, // load, add, multiply and subtract are one instruction each: see operate
	mirror((*formula).sub),
	quotient, mirror(quotient),
	func(f *formula, a, b vec) vec { return f.or(f.min(a, b), f.compare(a, unordered, a)) },
	func(f *formula, a, b vec) vec { return f.or(f.max(a, b), f.compare(a, unordered, a)) },
	test(less), mirror(test(less)),
	test(atMost), mirror(test(atMost)),
	test(equal),
	keep, mirror(keep),
}

var functions = []func(f *formula, a vec) vec{(*formula).sqrt, (*formula).abs, sign, floor, fullExp, fullLog, tanh}

func mirror(op func(f *formula, a, b vec) vec) func(f *formula, a, b vec) vec {
	return func(f *formula, a, b vec) vec { return op(f, b, a) }
}

func test(predicate uint8) func(f *formula, a, b vec) vec {
	return func(f *formula, a, b vec) vec { return f.and(f.compare(a, predicate, b), f.number(1)) }
}

func quotient(f *formula, a, b vec) vec { return f.div(a, f.add(b, f.number(0))) }

func keep(f *formula, a, b vec) vec { return f.and(a, f.compare(b, unequal, f.number(0))) }

func sign(f *formula, a vec) vec {
	return f.choose(f.compare(f.abs(a), greater, f.number(0)), f.or(f.number(1), f.signBit(a)), a)
}

func floor(f *formula, a vec) vec {
	v := f.c.YMM()
	f.c.VROUNDPS(operand.U8(0x09), a, v)
	return v
}

func fullExp(f *formula, x vec) vec {
	y := exp(f, x)
	y = f.choose(f.compare(x, less, f.number(-87)), f.number(0), y)
	return f.choose(f.compare(x, greater, f.number(88)), f.number(float32(math.Inf(1))), y)
}

func fullLog(f *formula, x vec) vec {
	tiny := f.compare(x, less, f.number(0x1p-126))
	near, k := logParts(f, f.choose(tiny, f.mul(x, f.number(0x1p23)), x))
	y := logOfParts(f, near, f.add(f.and(tiny, f.number(-23)), k))
	y = f.choose(f.compare(x, atMost, f.number(math.MaxFloat32)), y, x)
	y = f.choose(f.compare(x, equal, f.number(0)), f.number(float32(math.Inf(-1))), y)
	return f.or(y, f.compare(x, less, f.number(0)))
}

const instructionBytes = 6

// A machine is the registers of the kernel that runs programs.
type machine struct {
	*formula
	first, end, next       reg.Register // instructions
	arrays, scalars, temps reg.Register
	offset, bytes          reg.Register // of the tile, and of each array
	op, place              reg.GPVirtual
	faults                 vec
	mask                   vec // of the elements that exist, in the last tiles only
}

// programKernel emits Run. It sets *faults to zero if all that was committed is finite.
func programKernel(c *build.Context) {
	const name = "runAVX2"
	function(c, name, "faults *uint32, code [][3]uint16, n int, arrays [][]float32, scalars, temps []float32")
	base := func(slice string) reg.Register { return c.Load(c.Param(slice).Base(), c.GP64()) }
	m := &machine{
		formula: &formula{c: c, name: name, consts: map[uint32]operand.Mem{}},
		first:   base("code"), end: c.Load(c.Param("code").Len(), c.GP64()), next: c.GP64(),
		arrays: base("arrays"), scalars: base("scalars"), temps: base("temps"),
		offset: c.GP64(), bytes: loader(c)("n"), op: c.GP64(), place: c.GP64(), faults: c.YMM(),
	}
	c.IMUL3Q(operand.U8(instructionBytes), m.end, m.end)
	c.ADDQ(m.first, m.end)
	c.SHLQ(operand.U8(2), m.bytes)
	c.XORQ(m.offset, m.offset)
	c.VXORPS(m.faults, m.faults, m.faults)
	m.tiles(8)
	m.tiles(2)
	m.mask = c.YMM()
	m.tiles(1)
	mask := c.GP32()
	c.VMOVMSKPS(m.compare(m.faults, unordered, m.faults), mask)
	c.MOVL(mask, operand.Mem{Base: loader(c)("faults")})
	c.VZEROUPPER()
	c.RET()
}

// tiles emits the loop that takes tiles of so many vectors while they fit or,
// with a mask, until no element is left.
func (m *machine) tiles(vectors int) {
	c, label := m.c, func(name string) string { return fmt.Sprint(name, vectors) }
	ref := func(name string) operand.LabelRef { return operand.LabelRef(label(name)) }
	acc := make([]vec, vectors)
	for i := range acc {
		acc[i] = c.YMM()
		c.VXORPS(acc[i], acc[i], acc[i])
	}
	c.Label(label("tile"))
	c.MOVQ(m.bytes, m.place)
	c.SUBQ(m.offset, m.place)
	if m.mask == nil {
		c.CMPQ(m.place, operand.U32(32*vectors))
		c.JLT(ref("done"))
	} else {
		c.JLE(ref("done"))
		m.setMask(m.place)
	}
	c.MOVQ(m.first, m.next)

	c.Label(label("fetch"))
	c.MOVBQZX(operand.Mem{Base: m.next}, m.op)
	c.MOVWQZX(operand.Mem{Base: m.next, Disp: 2}, m.place)
	c.CMPB(operand.Mem{Base: m.next, Disp: 1}, operand.U8(1))
	c.JCS(ref("scalar"))
	c.JEQ(ref("array"))
	c.SHLQ(operand.U8(8), m.place)
	c.ADDQ(m.temps, m.place)
	c.JMP(ref("vector"))
	c.Label(label("array"))
	c.LEAQ(operand.Mem{Base: m.place, Index: m.place, Scale: 2}, m.place)
	c.MOVQ(operand.Mem{Base: m.arrays, Index: m.place, Scale: 8}, m.place)
	c.ADDQ(m.offset, m.place)

	advance := func() {
		c.ADDQ(operand.U8(instructionBytes), m.next)
		c.CMPQ(m.next, m.end)
		c.JNE(ref("fetch"))
		c.ADDQ(operand.U32(32*vectors), m.offset)
		c.JMP(ref("tile"))
	}
	c.Label(label("vector"))
	m.dispatch(label("vector"), 0, len(operations)+2+len(functions)+2, func(op int) { m.onVectors(op, acc); advance() })
	c.Label(label("scalar"))
	b := c.YMM()
	c.VBROADCASTSS(operand.Mem{Base: m.scalars, Index: m.place, Scale: 4}, b)
	m.dispatch(label("scalar"), 0, len(operations), func(op int) {
		for _, a := range acc {
			m.operate(op, a, b)
		}
		advance()
	})
	c.Label(label("done"))
}

// setMask chooses the elements that lie within so many bytes.
func (m *machine) setMask(bytes reg.GPVirtual) {
	c := m.c
	offsets := c.StaticGlobal(m.name + "_offsets")
	c.DataAttributes(attr.RODATA | attr.NOPTR)
	for i := range 8 {
		c.AppendDatum(operand.U32(4 * i))
	}
	c.VMOVQ(bytes, m.mask.AsX())
	c.VPBROADCASTD(m.mask.AsX(), m.mask)
	c.VPCMPGTD(offsets, m.mask, m.mask)
}

// dispatch emits a binary search for the operation among [from, to). A program
// repeats for each tile, so its branches are predicted.
func (m *machine) dispatch(prefix string, from, to int, body func(op int)) {
	if to-from == 1 {
		body(from)
		return
	}
	middle := (from + to) / 2
	upper := fmt.Sprintf("%s_%d", prefix, middle)
	m.c.CMPQ(m.op, operand.U8(middle))
	m.c.JCC(operand.LabelRef(upper))
	m.dispatch(prefix, from, middle, body)
	m.c.Label(upper)
	m.dispatch(prefix, middle, to, body)
}

// operate emits a = a ∘ b.
func (m *machine) operate(op int, a vec, b operand.Op) {
	switch direct := []func(...operand.Op){m.c.VADDPS, m.c.VMULPS, m.c.VSUBPS}; {
	case op == 0:
		m.c.VMOVUPS(b, a)
	case op <= len(direct):
		direct[op-1](b, a, a)
	default:
		v, loaded := b.(vec)
		if !loaded {
			v = m.c.YMM()
			m.c.VMOVUPS(b, v)
		}
		m.c.VMOVAPS(operations[op](m.formula, a, v), a)
	}
}

// read returns an operand that has the elements at a place, and touches no others.
func (m *machine) read(place operand.Mem) operand.Op {
	if m.mask == nil {
		return place
	}
	v := m.c.YMM()
	m.c.VMASKMOVPS(place, m.mask, v)
	return v
}

func (m *machine) onVectors(op int, acc []vec) {
	c, store, commit := m.c, len(operations), len(operations)+1
	loadScaled, scale := commit+1+len(functions), c.YMM()
	if op >= loadScaled {
		c.MOVWQZX(operand.Mem{Base: m.next, Disp: 4}, m.op)
		c.VBROADCASTSS(operand.Mem{Base: m.scalars, Index: m.op, Scale: 4}, scale)
	}
	for i, a := range acc {
		switch place := (operand.Mem{Base: m.place, Disp: 32 * i}); {
		case op == loadScaled:
			c.VMULPS(m.read(place), scale, a)
		case op > loadScaled:
			product := c.YMM()
			c.VMULPS(m.read(place), scale, product)
			c.VADDPS(product, a, a)
		case op < store:
			m.operate(op, a, m.read(place))
		case op <= commit && m.mask != nil:
			c.VMASKMOVPS(a, m.mask, place)
		case op <= commit:
			c.VMOVUPS(a, place)
		default:
			c.VMOVAPS(functions[op-commit-1](m.formula, a), a)
		}
	}
	if op == commit { // zero times a number is NaN unless that is finite
		zero, sum := m.number(0), m.number(0)
		for _, a := range acc {
			c.VFMADD231PS(a, zero, sum)
		}
		if m.mask != nil {
			sum = m.and(sum, m.mask)
		}
		c.VORPS(sum, m.faults, m.faults)
	}
}
