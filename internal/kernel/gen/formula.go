package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A vec is eight float32s in a register.
type vec = reg.VecVirtual

// A formula is the body of an element-wise kernel. Each method emits one
// operation and returns its result in a fresh register.
type formula struct {
	c       *build.Context
	name    string
	index   reg.Register
	slices  map[string]reg.Register
	scalars map[string]operand.Mem
	consts  map[uint32]operand.Mem
}

// elementwise emits
//
//	func name(slices... []float32, scalars... float32)
//
// which runs body over the first slice's length, a positive multiple of eight.
// The names in slices and scalars are separated by spaces.
func elementwise(c *build.Context, name, slices, scalars string, body func(f *formula)) {
	sliceNames, scalarNames := strings.Fields(slices), strings.Fields(scalars)
	params := strings.Join(sliceNames, ", ") + " []float32"
	if len(scalarNames) > 0 {
		params += ", " + strings.Join(scalarNames, ", ") + " float32"
	}
	function(c, name, params)
	f := &formula{
		c: c, name: name, index: c.GP64(),
		slices: map[string]reg.Register{}, scalars: map[string]operand.Mem{}, consts: map[uint32]operand.Mem{},
	}
	for _, s := range sliceNames {
		f.slices[s] = c.Load(c.Param(s).Base(), c.GP64())
	}
	for _, s := range scalarNames {
		f.scalars[s] = argument(c, s)
	}
	n := c.Load(c.Param(sliceNames[0]).Len(), c.GP64())
	c.XORQ(f.index, f.index)
	c.Label("loop")
	body(f)
	c.ADDQ(operand.U8(8), f.index)
	c.CMPQ(f.index, n)
	c.JLT(operand.LabelRef("loop"))
	c.VZEROUPPER()
	c.RET()
}

// function opens an assembly function that keeps none of its arguments.
func function(c *build.Context, name, params string) {
	c.Function(name)
	c.Attributes(attr.NOSPLIT)
	c.Pragma("noescape")
	c.SignatureExpr("func(" + params + ")")
}

// argument returns where an argument of the open function lies.
func argument(c *build.Context, name string) operand.Mem {
	place, err := c.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return place.Addr
}

// loader returns a function that loads an argument into a fresh register.
func loader(c *build.Context) func(name string) reg.Register {
	return func(name string) reg.Register { return c.Load(c.Param(name), c.GP64()) }
}

func (f *formula) element(slice string) operand.Mem {
	return operand.Mem{Base: f.slices[slice], Index: f.index, Scale: 4}
}

// get reads a slice's current elements, or a scalar.
func (f *formula) get(name string) vec {
	v := f.c.YMM()
	if m, ok := f.scalars[name]; ok {
		f.c.VBROADCASTSS(m, v)
	} else {
		f.c.VMOVUPS(f.element(name), v)
	}
	return v
}

// set writes a slice's current elements.
func (f *formula) set(slice string, v vec) { f.c.VMOVUPS(v, f.element(slice)) }

func (f *formula) number(x float32) vec { return f.bits(math.Float32bits(x)) }

func (f *formula) bits(b uint32) vec {
	m, ok := f.consts[b]
	if !ok {
		m = f.c.StaticGlobal(fmt.Sprintf("%s_%08x", f.name, b))
		f.c.DataAttributes(attr.RODATA | attr.NOPTR)
		f.c.AppendDatum(operand.U32(b))
		f.consts[b] = m
	}
	v := f.c.YMM()
	f.c.VBROADCASTSS(m, v)
	return v
}

// binary emits a ∘ b. Go's assembler lists operands in reverse.
func (f *formula) binary(op func(...operand.Op), a, b vec) vec {
	v := f.c.YMM()
	op(b, a, v)
	return v
}

func (f *formula) add(a, b vec) vec { return f.binary(f.c.VADDPS, a, b) }
func (f *formula) sub(a, b vec) vec { return f.binary(f.c.VSUBPS, a, b) }
func (f *formula) mul(a, b vec) vec { return f.binary(f.c.VMULPS, a, b) }
func (f *formula) div(a, b vec) vec { return f.binary(f.c.VDIVPS, a, b) }
func (f *formula) and(a, b vec) vec { return f.binary(f.c.VANDPS, a, b) }
func (f *formula) or(a, b vec) vec  { return f.binary(f.c.VORPS, a, b) }
func (f *formula) xor(a, b vec) vec { return f.binary(f.c.VXORPS, a, b) }

// max is a if a > b, else b: so b when either is NaN, unlike Go's max.
func (f *formula) max(a, b vec) vec { return f.binary(f.c.VMAXPS, a, b) }

// min is a if a < b, else b.
func (f *formula) min(a, b vec) vec { return f.binary(f.c.VMINPS, a, b) }

func (f *formula) abs(a vec) vec     { return f.and(a, f.bits(1<<31-1)) }
func (f *formula) neg(a vec) vec     { return f.xor(a, f.bits(1<<31)) }
func (f *formula) signBit(a vec) vec { return f.and(a, f.bits(1<<31)) }

func (f *formula) sqrt(a vec) vec {
	v := f.c.YMM()
	f.c.VSQRTPS(a, v)
	return v
}

// Predicates for compare. All are false when either side is NaN.
const (
	equal   = 0x00
	less    = 0x11
	greater = 0x1e
)

// compare gives all ones where the predicate holds for a and b, else zeros.
func (f *formula) compare(a vec, predicate uint8, b vec) vec {
	v := f.c.YMM()
	f.c.VCMPPS(operand.U8(predicate), b, a, v)
	return v
}

// choose gives yes where the comparison held, and no elsewhere.
func (f *formula) choose(mask, yes, no vec) vec {
	v := f.c.YMM()
	f.c.VBLENDVPS(mask, yes, no, v)
	return v
}
