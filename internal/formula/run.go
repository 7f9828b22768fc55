package formula

import (
	"slices"
	"sync"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// pieceValues is the length of a buffer. A longer row is reduced in pieces of
// this length, so changing it changes results.
const pieceValues = 1024

// A Runner runs a formula on rows of one width and type. It is safe for
// concurrent use.
type Runner[F kernel.Float] struct {
	prelude
	plan
	formula *Formula
	dim     int
	ones    []F
	benches sync.Pool
}

// A bench is one thread's working memory.
type bench[F kernel.Float] struct {
	values, rows   [][]F // the arrays of either kind of program
	scalars, temps []F
	totals         []float64 // of a long row's pieces so far, by array
}

// NewRunner compiles a formula for rows of dim values.
func NewRunner[F kernel.Float](f *Formula, dim int) *Runner[F] {
	r := &Runner[F]{plan: f.plan(), formula: f, dim: dim}
	r.prelude, r.benches.New = newPrelude(r.scalars, dim), r.newBench
	if len(r.stages) > 1 {
		r.ones = slices.Repeat([]F{1}, min(dim, pieceValues))
	}
	return r
}

func (r *Runner[F]) rowsInPiece() int { return max(1, pieceValues/r.dim) }

func (r *Runner[F]) newBench() any {
	b := &bench[F]{values: make([][]F, r.arrays), rows: make([][]F, r.arrays), totals: make([]float64, r.arrays)}
	for i := firstStateArray + len(r.formula.State); i < r.arrays; i++ {
		b.values[i], b.rows[i] = make([]F, pieceValues), make([]F, r.rowsInPiece())
	}
	for _, n := range r.scalars {
		b.scalars = append(b.scalars, F(n.number()))
	}
	temps := r.last.TempValues()
	for _, s := range r.stages {
		temps = max(temps, s.rows.TempValues(), s.values.TempValues())
	}
	b.temps = make([]F, temps)
	return b
}

// Run takes one step on some values and their state, which are whole rows if
// the formula needs that. It reports whether they are still finite.
func (r *Runner[F]) Run(scalars []float64, w, grad []F, state [][]F) (finite bool) {
	b := r.benches.Get().(*bench[F])
	for i, at := range r.varying {
		b.scalars[at] = F(scalars[i])
	}
	if r.formula.NeedsRows {
		finite = true
		for first, rows := 0, len(w)/r.dim; first < rows; first += r.rowsInPiece() {
			finite = r.runRows(b, first, min(r.rowsInPiece(), rows-first), w, grad, state) && finite
		}
	} else {
		r.bind(b, 0, w, grad, state)
		finite = b.run(r.stages[0].values, len(w), b.values)
	}
	inputs := firstStateArray + len(r.formula.State)
	clear(b.values[:inputs])
	clear(b.rows[:inputs])
	r.benches.Put(b)
	return finite
}

func (b *bench[F]) run(p *kernel.Program, n int, arrays [][]F) (finite bool) {
	return kernel.Run(p, n, arrays, b.scalars, b.temps)
}

// bind makes the programs for values start at the given one.
func (r *Runner[F]) bind(b *bench[F], from int, w, grad []F, state [][]F) {
	b.values[valuesArray], b.values[gradArray] = w[from:], grad[from:]
	for i, s := range r.formula.State {
		if !s.PerRow {
			b.values[firstStateArray+i] = state[i][from:]
		}
	}
}

// runRows takes the step on some rows that fit in a piece, or on one that does not.
func (r *Runner[F]) runRows(b *bench[F], first, rows int, w, grad []F, state [][]F) (finite bool) {
	for i, s := range r.formula.State {
		if s.PerRow {
			b.rows[firstStateArray+i] = state[i][first:]
		}
	}
	finite = true
	for i := range r.stages {
		s := &r.stages[i]
		b.run(s.rows, rows, b.rows)
		for _, array := range s.spreads {
			spread(b.values[array], b.rows[array][:rows], min(r.dim, pieceValues))
		}
		for at := 0; at < rows*r.dim; at += pieceValues {
			n := min(pieceValues, rows*r.dim-at)
			r.bind(b, first*r.dim+at, w, grad, state)
			finite = b.run(s.values, n, b.values) && finite
			for _, reduction := range s.reductions {
				r.reduce(b, reduction, at, n)
			}
		}
	}
	return b.run(r.last, rows, b.rows) && finite
}

func spread[F kernel.Float](dst, rows []F, width int) {
	for i, x := range rows {
		row := dst[i*width:][:width]
		for j := range row {
			row[j] = x
		}
	}
}

// reduce takes in n values of a buffer: whole rows, or a row's piece that starts at at.
func (r *Runner[F]) reduce(b *bench[F], into buffer, at, n int) {
	width, total := min(r.dim, n), &b.totals[into.array]
	for i := range n / width {
		var x F
		if row := b.values[into.array][i*width:][:width]; into.op == kernel.OpAdd && width > 1 {
			x = kernel.Dot(row, r.ones)
		} else {
			x = slices.Max(row)
		}
		if at == 0 {
			*total = float64(x)
		} else {
			*total = kernel.Compute(into.op, *total, float64(x))
		}
		b.rows[into.array][i] = F(*total)
	}
}
