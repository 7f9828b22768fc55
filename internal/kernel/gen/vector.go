package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() { files["vector"] = vectorKernels }

func vectorKernels(c *build.Context) {
	binary := func(name string, body func(f *formula, a, b vec) vec) {
		elementwise(c, name+"AVX2", "dst a b", "", func(f *formula) { f.set("dst", body(f, f.get("a"), f.get("b"))) })
	}
	scaled := func(name string, body func(f *formula, a, s vec) vec) {
		elementwise(c, name+"AVX2", "dst a", "s", func(f *formula) { f.set("dst", body(f, f.get("a"), f.get("s"))) })
	}
	unary := func(name string, body func(f *formula, x vec) vec) {
		elementwise(c, name+"AVX2", "dst x", "", func(f *formula) { f.set("dst", body(f, f.get("x"))) })
	}
	binary("add", (*formula).add)
	binary("mul", (*formula).mul)
	scaled("shift", (*formula).add)
	scaled("scale", (*formula).mul)
	scaled("addScaled", func(f *formula, a, s vec) vec { return f.add(f.get("dst"), f.mul(a, s)) })

	unary("relu", func(f *formula, x vec) vec { return f.max(f.number(0), x) })
	unary("sigmoid", sigmoid)
	unary("tanh", tanh)
	binary("reluGrad", func(f *formula, dy, y vec) vec { return f.and(dy, f.compare(y, greater, f.number(0))) })
	binary("sigmoidGrad", func(f *formula, dy, y vec) vec { return f.mul(dy, f.mul(y, f.sub(f.number(1), y))) })
	binary("tanhGrad", func(f *formula, dy, y vec) vec { return f.mul(dy, f.sub(f.number(1), f.mul(y, y))) })

	dotKernel(c)
}

// reducedExp returns 2^k and e^r - 1, where x = k·ln 2 + r. It follows the
// function of that name in package kernel, step for step.
func reducedExp(f *formula, x vec) (power, rest vec) {
	x = f.min(f.number(88), f.max(f.number(-87), x))
	shifted := f.add(f.mul(x, f.number(0x1.715476p0)), f.number(0x1.8p23+127))
	k := f.sub(shifted, f.number(0x1.8p23+127))
	r := f.sub(f.sub(x, f.mul(k, f.number(0x1.63p-1))), f.mul(k, f.number(-0x1.bd0106p-13)))
	p := f.number(1. / 5040)
	for _, c := range []float32{1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2} {
		p = f.add(f.mul(p, r), f.number(c))
	}
	power = f.c.YMM()
	f.c.VPSLLD(operand.U8(23), shifted, power)
	return power, f.add(f.mul(p, f.mul(r, r)), r)
}

func exp(f *formula, x vec) vec {
	power, rest := reducedExp(f, x)
	return f.add(f.mul(power, rest), power)
}

func logParts(f *formula, x vec) (near, k vec) {
	e, k := f.binary(f.c.VPSUBD, x, f.bits(0x3f3504f3)), f.c.YMM()
	f.c.VPSRAD(operand.U8(23), e, e)
	f.c.VCVTDQ2PS(e, k)
	f.c.VPSLLD(operand.U8(23), e, e)
	return f.sub(f.binary(f.c.VPSUBD, x, e), f.number(1)), k
}

func logOfParts(f *formula, near, k vec) vec {
	s := f.div(near, f.add(f.number(2), near))
	z, p := f.mul(s, s), f.number(2./9)
	for _, c := range []float32{2. / 7, 2. / 5, 2. / 3, 2} {
		p = f.add(f.mul(p, z), f.number(c))
	}
	return f.add(f.mul(k, f.number(0x1.63p-1)), f.add(f.mul(p, s), f.mul(k, f.number(-0x1.bd0106p-13))))
}

func sigmoid(f *formula, x vec) vec {
	e := exp(f, f.neg(x))
	return f.div(f.number(1), f.add(f.number(1), e))
}

func tanh(f *formula, x vec) vec {
	power, rest := reducedExp(f, f.mul(f.abs(x), f.number(2)))
	m := f.add(f.mul(power, rest), f.sub(power, f.number(1)))
	return f.or(f.div(m, f.add(m, f.number(2))), f.signBit(x))
}

// dotKernel emits the running sums of Dot: sums[i%32] += a[i]·b[i].
func dotKernel(c *build.Context) {
	function(c, "dotAVX2", "sums *[32]float32, a, b []float32")
	sums := c.Load(c.Param("sums"), c.GP64())
	a := c.Load(c.Param("a").Base(), c.GP64())
	b := c.Load(c.Param("b").Base(), c.GP64())
	n := c.Load(c.Param("a").Len(), c.GP64())
	var acc [4]reg.VecVirtual
	for i := range acc {
		acc[i] = c.YMM()
		c.VXORPS(acc[i], acc[i], acc[i])
	}
	c.Label("loop")
	for i := range acc {
		v := c.YMM()
		c.VMOVUPS(operand.Mem{Base: a, Disp: 32 * i}, v)
		c.VMULPS(operand.Mem{Base: b, Disp: 32 * i}, v, v)
		c.VADDPS(v, acc[i], acc[i])
		c.SUBQ(operand.U8(8), n)
		c.JEQ(operand.LabelRef("done"))
	}
	c.ADDQ(operand.U32(128), a)
	c.ADDQ(operand.U32(128), b)
	c.JMP(operand.LabelRef("loop"))
	c.Label("done")
	for i := range acc {
		c.VMOVUPS(acc[i], operand.Mem{Base: sums, Disp: 32 * i})
	}
	c.VZEROUPPER()
	c.RET()
}
