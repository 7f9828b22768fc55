// Package device is the line between layers and the hardware that runs them:
// the few operations that layers are made of, over memory that they cannot
// touch. Package cpu defines each operation's bits; every device gives those.
package device

import "github.com/gradmesh/gradmesh/internal/kernel"

// A Device runs operations in the order given, perhaps after the call has
// returned. It serves one goroutine at a time. Slices passed to it are read
// before the call returns. After a failure it does nothing more, and Wait
// reports the cause.
type Device interface {
	// New returns a matrix of undefined values, valid until Reset.
	New(rows, cols int) Matrix
	// Reset takes back every matrix and download, to use their memory again.
	Reset()
	// Begin says that the calls from here on are those of a task. Tasks count from
	// zero, and each should need about as much memory after every Reset.
	Begin(task int)
	// Upload calls fill once, with host memory for the values of a contiguous
	// matrix that no operation has used yet. That memory may be read until Reset.
	Upload(m Matrix, fill func(host []float32))
	// Borrow returns a matrix with the host's values. It may be that very memory,
	// so neither may be written until Reset.
	Borrow(host []float32, rows, cols int) Matrix
	// Download returns host memory that has the values of a contiguous matrix
	// once Wait has returned. No later operation may write the matrix.
	Download(m Matrix) []float32
	// Wait returns when all operations have finished.
	Wait() error
	// Close frees the device's memory.
	Close() error

	// Map sets each element of dst from those of an expression's operands,
	// either of which may be dst.
	Map(dst Matrix, e Expr)
	// Dot sets each row of the single column dst to kernel.Dot of the rows of a
	// and b. A b of one row serves every row.
	Dot(dst, a, b Matrix)
	// MatMul is kernel.MatMul.
	MatMul(dst Matrix, p Product)
	// SumProducts is kernel.SumProducts, of each term's Xᵀ·DY.
	SumProducts(dst Matrix, terms []Term)
	// Gather is kernel.Gather.
	Gather(dst, src Matrix, p kernel.Picks, scale float32, accumulate bool)
	// Max is kernel.Max.
	Max(dst, winners, src Matrix, p kernel.Picks)
	// MaxGrad is kernel.MaxGrad. No row of dx may have won in two rows of dy.
	MaxGrad(dx, dy, winners Matrix)
	// Gates is kernel.Gates, on each row.
	Gates(next, state, x, h Matrix)
	// GatesGrad is kernel.GatesGrad, on each row.
	GatesGrad(dstate, dnext, state, x, h Matrix)
	// DropMask sets element (i, j) of dst to zero if DropDraw(keys[i], j) is
	// below threshold, and else to keep.
	DropMask(dst Matrix, keys []uint32, threshold uint32, keep float32)
	// Loss sets each example's weighted loss, and its gradient by the scores.
	// Column 0 of targets has the labels, and column 1 the weights.
	Loss(kind Loss, losses, grad, scores, targets Matrix)
}

// A Matrix is a view of a device's memory: row i starts at Offset + i·Stride,
// counted in float32s. The zero Matrix stands for an operand left out.
type Matrix struct {
	Memory                     any // the device's own
	Offset, Rows, Cols, Stride int
}

// Absent reports whether m is the zero Matrix.
func (m Matrix) Absent() bool { return m.Memory == nil }

// Columns views n columns, from the given one.
func (m Matrix) Columns(first, n int) Matrix {
	m.Offset, m.Cols = m.Offset+first, n
	return m
}

// Band views n rows, from the given one.
func (m Matrix) Band(first, n int) Matrix {
	m.Offset, m.Rows = m.Offset+first*m.Stride, n
	return m
}

// Contiguous reports whether each row starts where the last one ends.
func (m Matrix) Contiguous() bool { return m.Stride == m.Cols }

// Reshape views a contiguous matrix with rows of another length.
func (m Matrix) Reshape(cols int) Matrix {
	if !m.Contiguous() || m.Rows*m.Cols%cols != 0 {
		panic("device: reshape does not fit")
	}
	m.Rows, m.Cols, m.Stride = m.Rows*m.Cols/cols, cols, cols
	return m
}

// An Op is an element-wise operation.
type Op int32

// The operations, over the fields of an Expr.
const (
	Scale    Op = iota // A·Number
	Add                // A + B
	Mul                // A·B
	Divide             // A / B
	Exp                // kernel.Exp(A)
	InvSqrt            // 1 / √(A + Number)
	Activate           // Activation(A)
	Derive             // A·Activation'(x), where B = Activation(x)
)

// An Expr is what Map computes. A has the shape of the result. So has B, except
// that for Add and Mul it may be one row or one column, which is repeated.
type Expr struct {
	Op         Op
	A, B       Matrix
	Number     float32
	Activation kernel.Activation
	Accumulate bool // add the rounded result to dst
}

// A Product is Activation(A·B + Bias), or that of A·Bᵀ.
type Product struct {
	A, B       Matrix
	TransposeB bool
	Bias       Matrix // one row; may be absent
	Activation kernel.Activation
	Accumulate bool // the sums start from dst
	// Steady says that B serves many products and is not written until Reset, so
	// that a device may keep it in a form of its own.
	Steady bool
}

// A Term is one use's share of a parameter's gradient. Lane l owns rows
// Lanes[l] to Lanes[l+1] of both matrices. An absent X is a column of ones.
type Term struct {
	X, DY Matrix
	Lanes []int32
}

// A Loss measures scores against labels.
type Loss int32

// The losses.
const (
	Logistic Loss = iota // one score, the log-odds of label 1
	Softmax              // a score for each class; the label is a class's index
	Squared              // one score, (score - label)²
	// Pairwise is ln(1 + e^-(z - z')) for each row z' of the example's group that has
	// a lower label, times that row's weight and this one's share. Columns 2 to 4 of
	// the targets have the share, the group's rows before this one, and those from it on.
	Pairwise
)

// DropDraw is the random number of one element of a dropout mask.
func DropDraw(key, col uint32) uint32 {
	x := key + col*0x9e3779b9
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}
