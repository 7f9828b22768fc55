package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

func init() { files["update"] = updateKernels }

// updateKernels follows the twins in package kernel's update files, operation
// for operation.
func updateKernels(c *build.Context) {
	gradientKernels(c)
	ruleKernels(c)
	peakKernel(c, "peakAVX2", false)
	peakKernel(c, "copyPeakAVX2", true)
	prefetchKernel(c)
	moveKernel(c, "collectAVX2", true)
	moveKernel(c, "depositAVX2", false)
	addRowsScaledKernel(c)
}

func gradientKernels(c *build.Context) {
	elementwise(c, "divideAVX2", "dst a", "s", func(f *formula) {
		f.set("dst", f.div(f.get("a"), f.get("s")))
	})
	elementwise(c, "clipAVX2", "dst a", "limit", func(f *formula) {
		limit := f.get("limit")
		f.set("dst", f.min(limit, f.max(f.neg(limit), f.get("a"))))
	})
	elementwise(c, "penalizeAVX2", "dst grad w", "l1 l2", func(f *formula) {
		w := f.get("w")
		pull := f.and(f.or(f.get("l1"), f.signBit(w)), f.compare(f.abs(w), greater, f.number(0)))
		f.set("dst", f.add(f.add(f.get("grad"), f.mul(f.get("l2"), w)), pull))
	})
}

// average sets the named slice to keep·itself + take·x, and returns that.
func average(f *formula, slice, keep, take string, x vec) vec {
	v := f.add(f.mul(f.get(keep), f.get(slice)), f.mul(f.get(take), x))
	f.set(slice, v)
	return v
}

// descend sets w = w - rate·direction.
func descend(f *formula, direction vec) {
	f.set("w", f.sub(f.get("w"), f.mul(f.get("rate"), direction)))
}

func ruleKernels(c *build.Context) {
	elementwise(c, "momentumAVX2", "w velocity grad", "rate keep take ofGrad ofVelocity", func(f *formula) {
		g := f.get("grad")
		v := average(f, "velocity", "keep", "take", g)
		descend(f, f.add(f.mul(f.get("ofGrad"), g), f.mul(f.get("ofVelocity"), v)))
	})
	elementwise(c, "adagradAVX2", "w sum grad", "rate eps", func(f *formula) {
		g := f.get("grad")
		sum := f.add(f.get("sum"), f.mul(g, g))
		f.set("sum", sum)
		descend(f, f.div(g, f.add(f.sqrt(sum), f.get("eps"))))
	})
	elementwise(c, "adadeltaAVX2", "w square moved grad", "rate keep take eps", func(f *formula) {
		g, eps := f.get("grad"), f.get("eps")
		square := average(f, "square", "keep", "take", f.mul(g, g))
		delta := f.mul(f.div(f.sqrt(f.add(f.get("moved"), eps)), f.sqrt(f.add(square, eps))), g)
		average(f, "moved", "keep", "take", f.mul(delta, delta))
		descend(f, delta)
	})
	elementwise(c, "rmsAVX2", "dst square grad", "keep take eps", func(f *formula) {
		g := f.get("grad")
		square := average(f, "square", "keep", "take", f.mul(g, g))
		f.set("dst", f.div(g, f.add(f.sqrt(square), f.get("eps"))))
	})
	elementwise(c, "centeredRMSAVX2", "dst square mean grad", "keep take eps", func(f *formula) {
		g := f.get("grad")
		square := average(f, "square", "keep", "take", f.mul(g, g))
		mean := average(f, "mean", "keep", "take", g)
		variance := f.max(f.number(0), f.sub(square, f.mul(mean, mean)))
		f.set("dst", f.div(g, f.add(f.sqrt(variance), f.get("eps"))))
	})
	elementwise(c, "adamAVX2", "w mean square peak grad", "rate keep1 take1 keep2 take2 unbias eps", func(f *formula) {
		g := f.get("grad")
		mean := average(f, "mean", "keep1", "take1", g)
		square := average(f, "square", "keep2", "take2", f.mul(g, g))
		peak := f.max(f.get("peak"), square) // read after square is written: they may be one slice
		f.set("peak", peak)
		descend(f, f.div(mean, f.add(f.mul(f.sqrt(peak), f.get("unbias")), f.get("eps"))))
	})
	elementwise(c, "adamaxAVX2", "w mean peak grad", "rate keep1 take1 keep2 eps", func(f *formula) {
		g := f.get("grad")
		mean := average(f, "mean", "keep1", "take1", g)
		peak := f.max(f.mul(f.get("keep2"), f.get("peak")), f.add(f.abs(g), f.get("eps")))
		f.set("peak", peak)
		descend(f, f.div(mean, peak))
	})
	elementwise(c, "ftrlAVX2", "w z sum grad", "rate beta l1 l2", ftrl)
}

func ftrl(f *formula) {
	g, w, oldZ, oldSum := f.get("grad"), f.get("w"), f.get("z"), f.get("sum")
	idle := f.compare(g, equal, f.number(0))
	sum := f.add(oldSum, f.mul(g, g))
	root := f.sqrt(sum)
	sigma := f.div(f.sub(root, f.sqrt(oldSum)), f.get("rate"))
	z := f.add(oldZ, f.sub(g, f.mul(sigma, w)))
	excess := f.or(f.max(f.number(0), f.sub(f.abs(z), f.get("l1"))), f.signBit(f.neg(z)))
	fresh := f.div(excess, f.add(f.div(f.add(f.get("beta"), root), f.get("rate")), f.get("l2")))
	f.set("sum", sum)
	f.set("z", f.choose(idle, oldZ, z))
	f.set("w", f.choose(idle, w, fresh))
}

// peakKernel emits peaks[i%8] = max(peaks[i%8], the bits of |x[i]|), and
// dst = x if it copies.
func peakKernel(c *build.Context, name string, copies bool) {
	function(c, name, "peaks *[8]uint32, dst, x []float32")
	dst := c.Load(c.Param("dst").Base(), c.GP64())
	peaks := c.Load(c.Param("peaks"), c.GP64())
	x := c.Load(c.Param("x").Base(), c.GP64())
	n := c.Load(c.Param("x").Len(), c.GP64())
	mask, acc, v := c.YMM(), c.YMM(), c.YMM()
	c.VMOVDQU(operand.Mem{Base: peaks}, acc)
	c.VPCMPEQD(acc, acc, mask)
	c.VPSRLD(operand.U8(1), mask, mask)
	c.Label("loop")
	c.VMOVDQU(operand.Mem{Base: x}, v)
	if copies {
		c.VMOVDQU(v, operand.Mem{Base: dst})
		c.ADDQ(operand.U8(32), dst)
	}
	c.VPAND(v, mask, v)
	c.VPMAXUD(v, acc, acc)
	c.ADDQ(operand.U8(32), x)
	c.SUBQ(operand.U8(8), n)
	c.JGT(operand.LabelRef("loop"))
	c.VMOVDQU(acc, operand.Mem{Base: peaks})
	c.VZEROUPPER()
	c.RET()
}

// prefetchKernel asks for every cache line of the given bytes after each of
// one or more places.
func prefetchKernel(c *build.Context) {
	function(c, "prefetchAVX2", "places []*float32, bytes int")
	places := c.Load(c.Param("places").Base(), c.GP64())
	n := c.Load(c.Param("places").Len(), c.GP64())
	bytes := c.Load(c.Param("bytes"), c.GP64())
	line, end := c.GP64(), c.GP64()
	c.Label("place")
	c.MOVQ(operand.Mem{Base: places}, line)
	c.LEAQ(operand.Mem{Base: line, Index: bytes, Scale: 1}, end)
	c.ANDQ(operand.I8(-64), line)
	c.Label("line")
	c.PREFETCHT1(operand.Mem{Base: line}) // the first cache would drop most of so many requests
	c.ADDQ(operand.U8(64), line)
	c.CMPQ(line, end)
	c.JCS(operand.LabelRef("line"))
	c.ADDQ(operand.U8(8), places)
	c.DECQ(n)
	c.JNE(operand.LabelRef("place"))
	c.RET()
}

// moveKernel emits a copy between consecutive rows and the rows that lie offset
// numbers after one or more places. width is a positive multiple of eight.
func moveKernel(c *build.Context, name string, collects bool) {
	function(c, name, "rows []float32, places []*float32, offset, width int")
	rows := c.Load(c.Param("rows").Base(), c.GP64())
	places := c.Load(c.Param("places").Base(), c.GP64())
	n := c.Load(c.Param("places").Len(), c.GP64())
	offset := c.Load(c.Param("offset"), c.GP64())
	end := c.Load(c.Param("width"), c.GP64())
	c.ADDQ(offset, end)
	place, i, v := c.GP64(), c.GP64(), c.YMM()
	from, to := operand.Mem{Base: rows}, operand.Mem{Base: place, Index: i, Scale: 4}
	if collects {
		from, to = to, from
	}
	c.Label("row")
	c.MOVQ(operand.Mem{Base: places}, place)
	c.MOVQ(offset, i)
	c.Label("vector")
	c.VMOVUPS(from, v)
	c.VMOVUPS(v, to)
	c.ADDQ(operand.U8(32), rows)
	c.ADDQ(operand.U8(8), i)
	c.CMPQ(i, end)
	c.JLT(operand.LabelRef("vector"))
	c.ADDQ(operand.U8(8), places)
	c.DECQ(n)
	c.JNE(operand.LabelRef("row"))
	c.VZEROUPPER()
	c.RET()
}

// addRowsScaledKernel emits AddRowsScaled for one or more rows whose width is a
// positive multiple of eight.
func addRowsScaledKernel(c *build.Context) {
	function(c, "addRowsScaledAVX2", "dst, a, scales []float32, width int")
	dst := c.Load(c.Param("dst").Base(), c.GP64())
	a := c.Load(c.Param("a").Base(), c.GP64())
	scales := c.Load(c.Param("scales").Base(), c.GP64())
	n := c.Load(c.Param("scales").Len(), c.GP64())
	width := c.Load(c.Param("width"), c.GP64())
	i, end, scale, v := c.GP64(), c.GP64(), c.YMM(), c.YMM()
	c.XORQ(i, i)
	c.Label("row")
	c.VBROADCASTSS(operand.Mem{Base: scales}, scale)
	c.LEAQ(operand.Mem{Base: i, Index: width, Scale: 1}, end)
	c.Label("vector")
	c.VMULPS(operand.Mem{Base: a, Index: i, Scale: 4}, scale, v)
	c.VADDPS(operand.Mem{Base: dst, Index: i, Scale: 4}, v, v)
	c.VMOVUPS(v, operand.Mem{Base: dst, Index: i, Scale: 4})
	c.ADDQ(operand.U8(8), i)
	c.CMPQ(i, end)
	c.JLT(operand.LabelRef("vector"))
	c.ADDQ(operand.U8(4), scales)
	c.DECQ(n)
	c.JNE(operand.LabelRef("row"))
	c.VZEROUPPER()
	c.RET()
}
