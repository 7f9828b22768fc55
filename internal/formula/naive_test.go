package formula

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A term is an expression's text, and a way to work it out for one row that
// shares nothing with the compiler: no graph, no registers, no pieces.
type term struct {
	text string
	eval func(names map[string]value) value
}

// A value has a float32 for each of a row's values, or else one float64.
type value struct {
	each     []float32
	scalar   float64
	constant bool
}

func (v value) at(i int) float32 {
	if v.each == nil {
		return float32(v.scalar)
	}
	return v.each[i]
}

func (v value) row(dim int) (row []float32) {
	for i := range dim {
		row = append(row, v.at(i))
	}
	return row
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// float64 has digits enough for these to round to what float32 would give.
var naiveOps = map[string]func(a, b float64) float64{
	"+": func(a, b float64) float64 { return a + b }, "-": func(a, b float64) float64 { return a - b },
	"*": func(a, b float64) float64 { return a * b }, "/": func(a, b float64) float64 { return a / (b + 0) },
	"<": func(a, b float64) float64 { return oneIf(a < b) }, ">": func(a, b float64) float64 { return oneIf(a > b) },
	"<=": func(a, b float64) float64 { return oneIf(a <= b) }, ">=": func(a, b float64) float64 { return oneIf(a >= b) },
	"==": func(a, b float64) float64 { return oneIf(a == b) }, "!=": func(a, b float64) float64 { return oneIf(a != b) },
	"min": func(a, b float64) float64 { return min(a, b) }, "max": func(a, b float64) float64 { return max(a, b) },
	"abs": func(a, _ float64) float64 { return math.Abs(a) }, "sqrt": func(a, _ float64) float64 { return math.Sqrt(a) },
	"floor": func(a, _ float64) float64 { return math.Floor(a) },
	"sign":  func(a, _ float64) float64 { return min(1, max(-1, a*0x1p1000*0x1p1000)) },
}

func apply(op string, a, b value) value {
	if a.each == nil && b.each == nil {
		return value{scalar: naiveOps[op](a.scalar, b.scalar), constant: a.constant && b.constant}
	}
	var v value
	for i := range max(len(a.each), len(b.each)) {
		v.each = append(v.each, float32(naiveOps[op](float64(a.at(i)), float64(b.at(i)))))
	}
	return v
}

func naiveWhere(test, yes, no value, dim int) value {
	if test.constant || test.each == nil && yes.each == nil && no.each == nil {
		v := map[bool]value{true: yes, false: no}[test.scalar != 0]
		v.constant = v.constant && test.constant
		return v
	}
	v := value{each: no.row(dim)}
	for i := range v.each {
		if test.each == nil && test.scalar != 0 || test.at(i) != 0 {
			v.each[i] = yes.at(i)
		}
	}
	return v
}

func naiveReduce(op string, x []float32) value {
	var total float64
	switch op {
	case "max":
		total = float64(slices.Max(x))
	case "min":
		total = float64(slices.Min(x))
	default:
		for piece := range slices.Chunk(x, 1024) {
			total += float64(kernel.Dot(piece, slices.Repeat([]float32{1}, len(piece))))
		}
	}
	return value{each: slices.Repeat([]float32{float32(total)}, len(x))}
}

// An author writes random formulas.
type author struct {
	*rand.Rand
	dim   int
	names []string
	used  []term // for repeating
}

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func variableTerm(name string) term {
	return term{name, func(names map[string]value) value { return names[name] }}
}

func operatorTerm(op string, a, b term) term {
	return term{"(" + a.text + " " + op + " " + b.text + ")", func(names map[string]value) value {
		x, y := a.eval(names), b.eval(names)
		if op == "/" && x.each != nil && y.each == nil {
			return apply("*", x, apply("/", value{scalar: 1}, y))
		}
		return apply(op, x, y)
	}}
}

func (au *author) term(depth int) (t term) {
	switch n := au.IntN(10); {
	case n == 0 && len(au.used) > 0:
		return pick(au.Rand, au.used...)
	case depth == 0 && n < 8:
		return variableTerm(pick(au.Rand, au.names...))
	case depth == 0:
		x := pick(au.Rand, 0, 1, 0.1, 0.5, 3, 1e-50)
		return term{fmt.Sprint(x), func(map[string]value) value { return value{scalar: x, constant: true} }}
	}
	a, b, c := au.term(depth-1), au.term(au.IntN(depth)), au.term(au.IntN(depth))
	switch n := au.IntN(16); {
	case n < 8:
		t = operatorTerm(pick(au.Rand, "+", "+", "-", "-", "*", "*", "/"), a, b)
	case n < 10:
		t = operatorTerm(pick(au.Rand, "<", ">", "<=", ">=", "==", "!="), a, b)
	case n < 11:
		op := pick(au.Rand, "min", "max")
		t = term{op + "(" + a.text + ", " + b.text + ")", func(names map[string]value) value { return apply(op, a.eval(names), b.eval(names)) }}
	case n < 13:
		op := pick(au.Rand, "abs", "abs", "sqrt", "sign", "floor")
		t = term{op + "(" + a.text + ")", func(names map[string]value) value { return apply(op, a.eval(names), value{constant: true}) }}
	case n < 14:
		t = term{"where(" + a.text + ", " + b.text + ", " + c.text + ")", func(names map[string]value) value {
			return naiveWhere(a.eval(names), b.eval(names), c.eval(names), au.dim)
		}}
	default:
		op := pick(au.Rand, "sum", "sum", "min", "max")
		t = term{op + "(" + a.text + ")", func(names map[string]value) value { return naiveReduce(op, a.eval(names).row(au.dim)) }}
	}
	if len(t.text) < 100 {
		au.used = append(au.used, t)
	}
	return t
}

type assignment struct {
	name string
	term
}

// formula assigns w and two names of state, in any order and perhaps twice. A
// gentle one adds a multiple of the gradient to each, or something like one.
func (au *author) formula(gentle bool) (text string, all []assignment) {
	au.names, au.used = []string{"w", "w", "g", "g", "a", "b", "lr", "t", "dim"}, nil
	targets := []string{"w", "a", "b", pick(au.Rand, "w", "a", "b")}
	au.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	for i, name := range targets {
		t := au.term(au.IntN(4))
		if slices.Index(targets, name) < i && !gentle { // the first assignment must be read
			t = operatorTerm("-", t, variableTerm(name))
		}
		if gentle {
			t = operatorTerm("+", variableTerm(name), operatorTerm(pick(au.Rand, "*", "*", "*", "*", "/", ">"), variableTerm("g"), t))
		}
		if all = append(all, assignment{name, t}); au.IntN(3) == 0 { // by way of a temporary, which outlives it
			temp := fmt.Sprint("x", len(all))
			all[len(all)-1].name, au.names = temp, append(au.names, temp, temp)
			all = append(all, assignment{name, variableTerm(temp)})
		}
	}
	for _, a := range all {
		text += a.name + " = " + a.text + pick(au.Rand, "; ", "\n")
	}
	return text, all
}

func (au *author) numbers(n int) (x []float32) {
	for range n {
		x = append(x, float32(au.NormFloat64())*pick[float32](au.Rand, 1, 1, 1, 1, 0.01, 0))
	}
	return x
}

func TestCompiledFormulasAgreeWithANaiveEvaluator(t *testing.T) {
	defer func(isa kernel.ISA) { _ = kernel.Use(isa) }(kernel.Active())
	counts := map[string]int{}
	for seed := range uint64(1500) {
		au := &author{Rand: rand.New(rand.NewPCG(seed, 0))}
		au.dim = pick(au.Rand, 1, 1, 3, 3, 16, 16, 16, 75, 75, 1100)
		text, assignments := au.formula(seed%3 == 0)
		f, err := Parse(Source{Text: text, State: map[string]float64{"a": 0, "b": 0}})
		if err != nil {
			t.Fatalf("%s\n%v", text, err)
		}
		dim, rows := au.dim, 1+au.IntN(pick(au.Rand, 100, 100, 100, 2200)/au.dim+1)
		w, grad, state := au.numbers(rows*dim), au.numbers(rows*dim), make([][]float32, 2)
		if seed%6 == 0 {
			clear(grad)
		}
		// The evaluator keeps all state for each value, whatever the compiler makes of it.
		arrays := func() map[string][]float32 {
			all := map[string][]float32{"w": slices.Clone(w), "g": slices.Clone(grad)}
			for k, s := range f.State {
				for i := range w {
					all[s.Name] = append(all[s.Name], state[k][i*len(state[k])/len(w)])
				}
			}
			return all
		}
		for k, s := range f.State {
			if state[k] = au.numbers(rows * dim); s.PerRow {
				state[k] = state[k][:rows]
				counts["state of a row"]++
			}
		}
		before, want, wantFinite := arrays(), arrays(), true
		for row := range rows {
			names := map[string]value{"lr": {scalar: 0.3}, "t": {scalar: 7}, "dim": {scalar: float64(dim)}}
			for name, x := range before {
				names[name] = value{each: x[row*dim:][:dim]}
			}
			for _, a := range assignments {
				names[a.name] = a.eval(names)
			}
			for name, x := range want {
				copy(x[row*dim:], names[name].row(dim))
				wantFinite = wantFinite && kernel.Peak(names[name].row(dim)) <= math.MaxFloat32
			}
		}

		if err := kernel.Use(pick(au.Rand, kernel.Supported()...)); err != nil {
			t.Fatal(err)
		}
		r := NewRunner[float32](f, dim)
		if finite := r.Run(r.Scalars(nil, 7, 0.3), w, grad, state); finite != wantFinite {
			t.Fatalf("seed %d: finite is %v for\n%s", seed, finite, text)
		} else if !finite {
			continue
		}
		counts["finite"]++
		counts["reductions"] += min(1, strings.Count(text, "sum("))
		idle := f.KeepsIdleRows && kernel.Peak(grad) == 0
		for name, got := range arrays() {
			switch {
			case !slices.Equal(got, want[name]):
				t.Fatalf("seed %d, %s, %d rows of %d: %s differs for\n%s", seed, kernel.Active(), rows, dim, name, text)
			case idle && !slices.Equal(got, before[name]):
				t.Fatalf("seed %d: a zero gradient moved %s in\n%s", seed, name, text)
			case idle && name == "w":
				counts["idle"]++
			}
		}
	}
	if counts["finite"] < 700 || counts["reductions"] < 200 || counts["state of a row"] < 100 || counts["idle"] < 40 {
		t.Errorf("too few cases of some kind: %v", counts)
	}
}
