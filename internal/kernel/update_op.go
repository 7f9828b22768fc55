package kernel

import "math"

// An Op is one operation of a Program, on its accumulator a and an operand b.
// None tells -0 from +0, and all but the tests and OpPick's a keep NaN.
type Op uint8

// The operations. gen lists them in the same order.
const (
	OpLoad    Op = iota // b
	OpAdd               // a + b
	OpMul               // a·b
	OpSub               // a - b
	OpSubFrom           // b - a
	OpDiv               // a / b
	OpDivInto           // b / a
	OpMin               // the lesser
	OpMax               // the greater
	OpLess              // 1 if a < b, else 0
	OpGreater           // 1 if a > b, else 0
	OpAtMost            // 1 if a ≤ b, else 0
	OpAtLeast           // 1 if a ≥ b, else 0
	OpEqual             // 1 if a = b, else 0
	OpKeep              // a, but 0 if b is
	OpPick              // b, but 0 if a is
	OpStore             // b = a
	OpCommit            // b = a, which should be finite
	OpSqrt              // this and the rest have no operand
	OpAbs
	OpSign
	OpFloor
	OpExp
	OpLog
	OpTanh
	opLoadScaled // see EmitScaled
	opAddScaled
)

// Mirror returns the operation that gives the same with a and b exchanged.
func (op Op) Mirror() Op {
	for _, pair := range [...][2]Op{{OpSub, OpSubFrom}, {OpDiv, OpDivInto}, {OpLess, OpGreater}, {OpAtMost, OpAtLeast}, {OpKeep, OpPick}} {
		if op == pair[0] || op == pair[1] {
			return pair[0] + pair[1] - op
		}
	}
	return op
}

// Compute returns what an operation leaves in the accumulator.
func Compute[F Float](op Op, a, b F) F {
	switch op {
	case OpLoad:
		return b
	case OpAdd:
		return a + b
	case OpMul:
		return F(a * b)
	case OpSub:
		return a - b
	case OpDiv:
		return a / (b + 0) // which is not -0
	case OpMin, OpMax:
		if math.IsNaN(float64(a)) || op == OpMin && a < b || op == OpMax && a > b {
			return a
		}
		return b
	case OpLess:
		return oneIf[F](a < b)
	case OpAtMost:
		return oneIf[F](a <= b)
	case OpEqual:
		return oneIf[F](a == b)
	case OpKeep:
		if b == 0 {
			return 0
		}
	case OpSubFrom, OpDivInto, OpGreater, OpAtLeast, OpPick:
		return Compute(op.Mirror(), b, a)
	case OpSqrt:
		return Sqrt(a)
	case OpAbs:
		return withSignOf(a, 1)
	case OpSign:
		if a > 0 || a < 0 {
			return withSignOf(1, a)
		}
	case OpFloor:
		return F(math.Floor(float64(a)))
	case OpExp:
		return inEither(a, fullExp, Exp64)
	case OpLog:
		return inEither(a, fullLog, Log64)
	case OpTanh:
		return inEither(a, Tanh.At, tanh64)
	}
	return a
}

func oneIf[F Float](holds bool) F {
	if holds {
		return 1
	}
	return 0
}

func inEither[F Float](x F, single func(float32) float32, double func(float64) float64) F {
	if isSingle[F]() {
		return F(single(float32(x)))
	}
	return F(double(float64(x)))
}

// fullExp is Exp, but 0 below its range and infinite above.
func fullExp(x float32) float32 {
	switch {
	case x < -87:
		return 0
	case x > 88:
		return float32(math.Inf(1))
	}
	return Exp(x)
}

// fullLog returns the natural logarithm of any x, by Log1p's series.
func fullLog(x float32) float32 {
	var k float32
	switch {
	case x == 0:
		return float32(math.Inf(-1))
	case !(x > 0):
		return float32(math.NaN())
	case x > math.MaxFloat32:
		return x
	case x < 0x1p-126:
		x, k = x*0x1p23, -23
	}
	f, e := logParts(x)
	return logOfParts(f, k+e)
}

// tanh64 follows Tanh.At.
func tanh64(x float64) float64 {
	y := min(float64(2*math.Abs(x)), 80)
	m := Exp64(y) - 1
	if y < 0.35 { // the subtraction would lose digits
		m = 1
		for n := 15.0; n > 1; n-- {
			m = 1 + float64(m*y)/n
		}
		m = float64(m * y)
	}
	return math.Copysign(m/(m+2), x)
}
