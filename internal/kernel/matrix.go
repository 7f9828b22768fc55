package kernel

import "fmt"

// A Matrix is a view of float32s: element (i, j) is Data[i·RowStep + j·ColStep].
type Matrix struct {
	Data             []float32
	Rows, Cols       int
	RowStep, ColStep int
}

// Dense views data as rows that follow one another.
func Dense(data []float32, rows, cols int) Matrix {
	return Matrix{Data: data, Rows: rows, Cols: cols, RowStep: cols, ColStep: 1}
}

// T views the transpose.
func (m Matrix) T() Matrix {
	return Matrix{Data: m.Data, Rows: m.Cols, Cols: m.Rows, RowStep: m.ColStep, ColStep: m.RowStep}
}

// Row returns row i of a matrix whose columns are adjacent.
func (m *Matrix) Row(i int) []float32 { return m.Data[i*m.RowStep:][:m.Cols] }

// from returns the data from element (i, j) on; nothing, past the end.
func (m *Matrix) from(i, j int) []float32 {
	return m.Data[min(i*m.RowStep+j*m.ColStep, len(m.Data)):]
}

// window views a part of m.
func (m *Matrix) window(p part) Matrix {
	return Matrix{Data: m.from(p.i0, p.j0), Rows: p.i1 - p.i0, Cols: p.j1 - p.j0, RowStep: m.RowStep, ColStep: m.ColStep}
}

// check panics unless m has the given size and lies within its data, on which
// the assembly relies.
func (m *Matrix) check(rows, cols int) {
	last := (m.Rows-1)*m.RowStep + (m.Cols-1)*m.ColStep
	if m.Rows != rows || m.Cols != cols || m.RowStep < 0 || m.ColStep < 0 || rows > 0 && cols > 0 && last >= len(m.Data) {
		panic(fmt.Sprintf("kernel: want a %d×%d matrix, got %d×%d with steps %d and %d over %d values",
			rows, cols, m.Rows, m.Cols, m.RowStep, m.ColStep, len(m.Data)))
	}
}

// checkRows panics unless m lies within its data and has adjacent columns.
func (m *Matrix) checkRows() {
	m.check(m.Rows, m.Cols)
	if m.ColStep != 1 {
		panic("kernel: want a matrix with adjacent columns")
	}
}
