package kernel

import (
	"slices"
	"unsafe"
)

// A Program is straight-line code for a machine with one accumulator, which it
// runs on each element of some arrays.
//
// The elements go through the whole program a tile at a time, and the assembly
// keeps a tile in registers. So the arrays are read and written once, side by
// side, and one tile's divisions overlap the next one's work, as in a kernel
// written by hand.
type Program struct {
	code           []instruction
	arrays         []int // those that it uses
	scalars, temps int
}

// An instruction is four bytes, which the assembly reads.
type instruction struct {
	op    Op
	kind  OperandKind
	index uint16
}

// An Operand is one of the things that Run is given.
type Operand struct {
	Kind  OperandKind
	Index uint16
}

// An OperandKind says which.
type OperandKind uint8

// The kinds of operand.
const (
	Scalar OperandKind = iota // one number for all elements; read-only
	Array
	Temp // an element's own, until the program ends
)

const tileValues = 8 * vectorWidth

// Emit adds an instruction. An operation without an operand ignores b.
func (p *Program) Emit(op Op, b Operand) {
	switch i := int(b.Index); {
	case op > OpTanh || b.Kind > Temp || b.Kind == Scalar && (op == OpStore || op == OpCommit):
		panic("kernel: no such instruction")
	case op >= OpSqrt:
		b = Operand{Kind: Temp}
		p.temps = max(p.temps, 1)
	case b.Kind == Scalar:
		p.scalars = max(p.scalars, i+1)
	case b.Kind == Temp:
		p.temps = max(p.temps, i+1)
	case !slices.Contains(p.arrays, i):
		p.arrays = append(p.arrays, i)
	}
	p.code = append(p.code, instruction{op, b.Kind, b.Index})
}

// TempValues returns the length that Run needs temps to have.
func (p *Program) TempValues() int { return p.temps * tileValues }

// Run runs a program, which must begin with OpLoad, on the first n elements. It
// reports whether all that was committed is finite.
func Run[F Float](p *Program, n int, arrays [][]F, scalars, temps []F) (finite bool) {
	if len(p.code) == 0 {
		return true
	}
	for _, i := range p.arrays {
		_ = arrays[i][:n:len(arrays[i])]
	}
	scalars, temps = scalars[:p.scalars:len(scalars)], temps[:p.TempValues():len(temps)]
	at, faults := vectorizedOf[F](n), uint32(0)
	if at > 0 {
		runAVX2(&faults, unsafe.Slice((*[2]uint16)(unsafe.Pointer(&p.code[0])), len(p.code)), at,
			*(*[][]float32)(unsafe.Pointer(&arrays)), singles(scalars), singles(temps))
	}
	for finite = faults == 0; at < n; at += tileValues {
		finite = runTile(p.code, at, min(tileValues, n-at), arrays, scalars, temps) && finite
	}
	return finite
}

func runTile[F Float](code []instruction, at, n int, arrays [][]F, scalars, temps []F) (finite bool) {
	var accumulator, repeated [tileValues]F
	var fault F
	for _, in := range code {
		a, b := accumulator[:n], repeated[:n]
		switch in.kind {
		case Scalar:
			for i, s := 0, scalars[in.index]; i < n; i++ {
				b[i] = s
			}
		case Array:
			b = arrays[in.index][at:][:n]
		case Temp:
			b = temps[int(in.index)*tileValues:][:n]
		}
		// The commonest have loops of their own, for machines without assembly.
		switch in.op {
		case OpLoad:
			copy(a, b)
		case OpAdd:
			for i := range a {
				a[i] += b[i]
			}
		case OpMul:
			for i := range a {
				a[i] *= b[i]
			}
		case OpSubFrom:
			for i := range a {
				a[i] = b[i] - a[i]
			}
		case OpDivInto:
			for i := range a {
				a[i] = b[i] / (a[i] + 0)
			}
		case OpSqrt:
			for i := range a {
				a[i] = Sqrt(a[i])
			}
		case OpStore:
			copy(b, a)
		case OpCommit:
			for i, x := range a {
				if b[i] = x; x*0 != 0 {
					fault = x
				}
			}
		default:
			for i := range a {
				a[i] = Compute(in.op, a[i], b[i])
			}
		}
	}
	return fault == 0
}
