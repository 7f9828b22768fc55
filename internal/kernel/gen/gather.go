package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	files["gather"] = func(c *build.Context) {
		for _, width := range []int{64, 16, 8, 4, 1} {
			gatherKernel(c, width)
		}
	}
}

// gatherKernel emits the assembly form of package kernel's gatherGo for a
// strip of the given number of columns. Steps are in bytes.
func gatherKernel(c *build.Context, width int) {
	function(c, fmt.Sprintf("gatherAVX2_%d", width),
		"dst *float32, dstRow, n int, src *float32, srcRow int, offsets, rows *int32, lanes *uint16, weights *float32, "+
			"picks int, scale float32, accumulate bool, stack *float32")
	fresh, move, add, mul := c.YMM, c.VMOVUPS, c.VADDPS, c.VMULPS
	if width < 8 {
		fresh = c.XMM
	}
	if width == 1 {
		move = c.VMOVSS
		add = func(o ...operand.Op) { c.VADDSS(o[0], o[1], o[2]) }
		mul = func(o ...operand.Op) { c.VMULSS(o[0], o[1], o[2]) }
	}
	acc := make([]reg.VecVirtual, max(1, width/8))
	for i := range acc {
		acc[i] = fresh()
	}
	each := func(p reg.Register, visit func(v reg.VecVirtual, m operand.Mem)) {
		for i, v := range acc {
			visit(v, operand.Mem{Base: p, Disp: 32 * i})
		}
	}
	zero := func() { each(nil, func(v reg.VecVirtual, _ operand.Mem) { c.VXORPS(v, v, v) }) }
	addFrom := func(p reg.Register) { each(p, func(v reg.VecVirtual, m operand.Mem) { add(m, v, v) }) }
	arg := func(name string) operand.Mem {
		place, err := c.Param(name).Resolve()
		if err != nil {
			panic(err)
		}
		return place.Addr
	}
	load := func(name string) reg.Register { return c.Load(c.Param(name), c.GP64()) }
	jump := func(op func(operand.Op), label string) { op(operand.LabelRef(label)) }
	// optional loads a pointer, and jumps if it is nil.
	optional := func(name, otherwise string) reg.Register {
		p := load(name)
		c.TESTQ(p, p)
		jump(c.JEQ, otherwise)
		return p
	}
	// level returns the address of a level of the stack.
	level := func(l reg.Register) reg.Register {
		c.SHLQ(operand.U8(8), l)
		c.ADDQ(arg("stack"), l)
		return l
	}

	dst := load("dst")
	i, j, end, pending := c.GP64(), c.GP64(), c.GP64(), c.GP64()
	weight, scale := fresh(), fresh()
	c.VBROADCASTSS(arg("scale"), scale)
	c.XORQ(i, i)
	c.XORQ(j, j)
	c.XORQ(pending, pending)
	// pop adds up the pending levels of the stack that are in mask.
	pop := func(name string, mask reg.Register) {
		c.Label(name)
		c.TESTQ(mask, pending)
		jump(c.JEQ, name+"ped")
		l := c.GP64()
		c.BSFQ(pending, l)
		c.BTRQ(l, pending)
		addFrom(level(l))
		jump(c.JMP, name)
		c.Label(name + "ped")
	}

	c.Label("row")
	zero()
	c.INCQ(i)
	c.MOVQ(i, end)
	offsets := optional("offsets", "pick")
	c.MOVLQSX(operand.Mem{Base: offsets, Index: i, Scale: 4, Disp: -4}, j)
	c.MOVLQSX(operand.Mem{Base: offsets, Index: i, Scale: 4}, end)
	c.CMPQ(j, end)
	jump(c.JGE, "finish")

	c.Label("pick")
	p := c.GP64()
	c.MOVQ(j, p)
	rows := optional("rows", "locate")
	if width >= 8 {
		ahead := c.GP64()
		c.LEAQ(operand.Mem{Base: j, Disp: 16}, ahead)
		c.CMPQ(ahead, arg("picks"))
		c.CMOVQGE(j, ahead)
		c.MOVLQSX(operand.Mem{Base: rows, Index: ahead, Scale: 4}, ahead)
		c.IMULQ(arg("srcRow"), ahead)
		c.ADDQ(arg("src"), ahead)
		c.PREFETCHT0(operand.Mem{Base: ahead})
	}
	c.MOVLQSX(operand.Mem{Base: rows, Index: j, Scale: 4}, p)
	c.Label("locate")
	c.IMULQ(arg("srcRow"), p)
	c.ADDQ(arg("src"), p)
	weights := optional("weights", "plain")
	c.VBROADCASTSS(operand.Mem{Base: weights, Index: j, Scale: 4}, weight)
	each(p, func(v reg.VecVirtual, m operand.Mem) {
		product := fresh()
		mul(m, weight, product)
		add(product, v, v)
	})
	jump(c.JMP, "next")
	c.Label("plain")
	addFrom(p)

	c.Label("next")
	c.INCQ(j)
	c.CMPQ(j, end)
	jump(c.JGE, "finish")
	lanes := optional("lanes", "pick")
	split, below := c.GP64(), c.GP64()
	c.MOVWQZX(operand.Mem{Base: lanes, Index: j, Scale: 2}, split)
	c.MOVWQZX(operand.Mem{Base: lanes, Index: j, Scale: 2, Disp: -2}, below)
	c.XORQ(below, split)
	jump(c.JEQ, "pick")
	c.BSRQ(split, split)
	c.XORQ(below, below)
	c.BTSQ(split, below)
	c.DECQ(below)
	pop("pop", below)
	c.BTSQ(split, pending)
	each(level(split), func(v reg.VecVirtual, m operand.Mem) { move(v, m) })
	zero()
	jump(c.JMP, "pick")

	c.Label("finish")
	pop("wrap", pending)
	each(nil, func(v reg.VecVirtual, _ operand.Mem) { mul(scale, v, v) })
	c.CMPB(arg("accumulate"), operand.U8(0))
	jump(c.JEQ, "store")
	addFrom(dst)
	c.Label("store")
	each(dst, func(v reg.VecVirtual, m operand.Mem) { move(v, m) })
	c.ADDQ(arg("dstRow"), dst)
	c.CMPQ(i, arg("n"))
	jump(c.JLT, "row")
	c.VZEROUPPER()
	c.RET()
}
