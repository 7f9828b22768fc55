package formula

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// step returns the values after a third step of a formula, from its first state.
func step[F kernel.Float](f *Formula, w, grad []F, dim int) (_ []F, finite bool) {
	var state [][]F
	for _, s := range f.State {
		state = append(state, slices.Repeat([]F{F(s.Initial)}, len(w)))
	}
	r, w := NewRunner[F](f, dim), slices.Clone(w)
	return w, r.Run(r.Scalars(nil, 3, 0.5), w, grad, state)
}

// Each is for w = 2 in a row of 2 and -1, with g = -3, t = 3 and lr = 0.5.
var meanings = map[string]float64{
	"w = 1 + w*3 - 8/w/2": 5, "w = 1 - w - 3": -4, "w = -w^2": -4, "w = w^3^2": 512, "w = w**-2": 0.25, "w = - -+w": 2,
	"w = 1 + w < 2*w": 1, "w = (w >= 2) + 2*(w != 2) + 4*(w <= 1)": 1, "w = g % w": 1, "w = t % 2 + 7 % -4": 0,
	"w += 1; w *= g; w -= 1 - t; w /= 2": -3.5, "g = g + 1;; w = g*lr*dim": -2, "w = .5e1 + 1.": 6,
	"# half\r\nβ = lr # of it\r\n\tw = (w\n - 1) *\n β\n": 0.5,

	"w = clip(g, -1, 1)": -1, "w = clip(w, -1, 1)": 1, "w = where(g > 0, sqrt(g), 4)": 4, "w = where(t == 3, g, w)": -3,
	"w = exp(w)": math.Exp(2), "w = log(abs(w))": math.Ln2, "w = tanh(g)": math.Tanh(-3), "w = exp(100*g)": 0,
	"w = pow(abs(w), 1.5)": math.Pow(2, 1.5), "w = abs(w)^-0.5": math.Sqrt2 / 2, "w = w^g": 0.125, "w = g^w": 9, "w = g^t": -27,
	"w = 0.9^t": 0.729, "w = (-1)^t": -1, "w = 0^t": 0, "w = (0*w)^(0*g)": 1, "w = (0*w)^lr": 0, "w = (w/2)^101": 1,
	"w = g^lr": math.NaN(), "w = log(g)": math.NaN(), "w = max(sqrt(g), 1)": math.NaN(), "w = sign(log(g))": math.NaN(),

	"w = sum(w)": 1, "w = mean(w)": 0.5, "w = norm(w)": math.Sqrt(5), "w = max(w) - min(w)": 3, "w = sum(t)": 6,
	"w = w / norm(w - mean(w))": 2 / math.Sqrt(4.5), "sum = sum + sum(g); w = sum": -6,
}

func TestWhatFormulasMean(t *testing.T) {
	for text, want := range meanings {
		f, err := Parse(Source{Text: text})
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		singles, _ := step(f, slices.Repeat([]float32{2, -1}, 4), slices.Repeat([]float32{-3}, 8), 2)
		doubles, finite := step(f, []float64{2, -1}, []float64{-3, -3}, 2)
		for tolerance, got := range map[float64]float64{1e-6: float64(singles[0]), 1e-14: doubles[0]} {
			if finite == math.IsNaN(want) || math.IsNaN(got) != math.IsNaN(want) || math.Abs(got-want) > tolerance*max(1, math.Abs(want)) {
				t.Errorf("%q gave %v, want %v to %g; finite is %v", text, got, want, tolerance, finite)
			}
		}
	}
}

// In float32, 1 - 0.9999999 would be wrong by a fifth.
func TestScalarsAreComputedInFloat64(t *testing.T) {
	f, err := Parse(Source{Text: "w = w / (1 - b^t)", Constants: map[string]float64{"b": 0.9999999}})
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := step(f, []float32{3e-7}, []float32{0}, 1); !(math.Abs(float64(got[0])-1) < 1e-6) {
		t.Errorf("got %v, want 1", got)
	}
}

func numbered(format string, n int) (text string) {
	for i := range n {
		text += strings.ReplaceAll(format, "N", fmt.Sprint(i))
	}
	return text
}

var faults = map[string]string{
	"m = 0.9*m + g\nw = w - lr*sign(n)": `line 2, column 17, in "w = w - lr*sign(n)": unknown name "n"; known here are dim, g, lr, m, t, w`,
	"w = w - lr*sgn(g)":                 `line 1, column 12, in "w = w - lr*sgn(g)": unknown function "sgn"; there are abs,`,
	"d = g - old; old = g; w -= d":      `column 9, in "d = g - old; old = g; w -= d": unknown name "old"`,
	"w = w - lr*":                       `column 12, in "w = w - lr*": want a number, a name or (, not the end of the formula`,
	"w = (w - g":                        `want an operator or ), not the end`,
	"w = w - g)":                        `column 10, in "w = w - g)": want an operator, a semicolon or a new line, not ")"`,
	"w = w\n - g":                       `line 2, column 2, in "- g": want a name to assign, not "-"`,
	"w = 2 g":                           `column 7, in "w = 2 g": want an operator`,
	"é = 1; w = é @ g":                  `column 14,`,
	"w == g":                            `want =, +=, -=, *= or /=, not "=="`,
	"w = min(g, w, 1)":                  `column 5, in "w = min(g, w, 1)": the number of min's arguments is 3; want 1 or 2`,
	"w = max(g w)":                      `want an operator, a comma or ), not "w"`,
	"w = 0 < g < 1":                     `column 11, in "w = 0 < g < 1": comparisons do not chain`,
	"w = 1e39":                          `want a decimal number below 3.4e38, not "1e39"`,
	"w = 1e":                            `exponent has no digits`,
	"w = g\xff":                         `invalid UTF-8`,
	"w = g[1]":                          `column 6,`,
	"for i in w: w = 1":                 `column 5,`,
	"t = 1; w = t":                      `column 1, in "t = 1; w = t": t cannot be assigned`,
	"w -= g\nW = w - g":                 `line 2, column 1, in "W = w - g": W is assigned, but then never read`,
	"w -= lr*g\nw = g":                  `line 1, column 1, in "w -= lr*g": w is assigned here, and then again before it is read`,
	"w -= g; x = g; x = 2*g; w -= x":    `column 9,`,
	"m = m + g":                         `never assigns w`,
	"":                                  `never assigns w`,

	"w = " + strings.Repeat("(", 5000):        `nest more than 64 deep`,
	"w = " + strings.Repeat("-", 5000):        `nest more than 64 deep`,
	"w = g" + strings.Repeat("^g", 5000):      `nest more than 64 deep`,
	"w = g" + strings.Repeat("+g", 5000):      `more than 2000 operations`,
	strings.Repeat("w=w^g;", 2000):            `more than 2000 operations`,
	strings.Repeat("w -= mean(w);", 33):       `more than 32 reductions`,
	"w = g" + strings.Repeat(" ", 1<<14):      `the most is 16384`,
	numbered("mN += g; w -= mN;", MaxState+1): `more than 15 names of state`,
}

func TestFaultsAreRefusedWithTheirPlace(t *testing.T) {
	try := func(s Source, want string) {
		t.Helper()
		if _, err := Parse(s); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 700 {
			t.Errorf("%.60q: got error %v, want %q", s.Text, err, want)
		}
	}
	for text, want := range faults {
		try(Source{Text: text}, want)
	}
	k := map[string]float64{"k": 1}
	try(Source{Text: "w = g", Constants: k}, `constants has "k", which the formula never reads`)
	try(Source{Text: "k = 2; w = k", Constants: k}, "k cannot be assigned")
	try(Source{Text: "w = k", State: k}, `state has "k", which the formula never assigns`)
	try(Source{Text: "w = k", Constants: k, State: k}, "both")
	try(Source{Text: "w = lr", Constants: map[string]float64{"lr": 1}}, `constants has "lr", but every formula is given that name`)
	try(Source{Text: "k = g; w = k", State: map[string]float64{"k": math.NaN()}}, "state: k is NaN")
}

func TestWhatIsInferred(t *testing.T) {
	for text, want := range map[string]string{
		"w -= lr*g":                                      "[] idle",
		"m = 0.9*m + g; w = w - lr*sign(m)":              "[{m false 0}]",
		"s += g^2; w -= lr*g/(sqrt(s) + 1e-8)":           "[{s false 0}] idle",
		"s += mean(g*g); w -= lr*g/(sqrt(s) + 1e-8)":     "[{s true 0}] rows idle",
		"w -= lr*g/max(1, norm(g))":                      "[] rows idle",
		"w -= lr*sign(clip(g, -0.1, 0.1)*t)":             "[] idle",
		"m = where(g != 0, 0.9*m + g, m); w -= (g!=0)*m": "[{m false 0}] idle",
		"w = where(abs(g) > 1e-3, 0, w)":                 "[] idle",
		"a += 1; b += a; a += g; w -= b":                 "[{a false 0} {b false 0}]",
		"n += 1; w -= g/n":                               "[{n true 0}] rows",
		"w -= lr*(g + 0.01*w)":                           "[]",
		"w = w*0.9/0.9 - g":                              "[]",
		"w = max(0, w - g)":                              "[]",
		"w += g/w != 0":                                  "[]", // 0/0 would move it, and not fail
		"w += g + 1e-50 > 0":                             "[]", // so would float64
	} {
		f, err := Parse(Source{Text: text})
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		got := fmt.Sprint(f.State) + map[bool]string{true: " rows"}[f.NeedsRows] + map[bool]string{true: " idle"}[f.KeepsIdleRows]
		if got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

var placed = regexp.MustCompile(`^formula(, line [1-9]\d*, column [1-9]\d*, | never assigns w| has \d+ bytes)`)

// Any text is refused with a place, or else runs, and leaves the gradient alone.
func FuzzParse(f *testing.F) {
	for text := range meanings {
		f.Add(text)
	}
	for text := range faults {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := Parse(Source{Text: text})
		if err != nil {
			if !placed.MatchString(err.Error()) {
				t.Fatal(err)
			}
			return
		}
		w, zeros := slices.Repeat([]float32{2, -1, 0}, 5), make([]float32, 15)
		got, finite := step(parsed, w, zeros, 3)
		if kernel.Peak(zeros) != 0 || finite && (parsed.KeepsIdleRows && !slices.Equal(got, w) || !slices.Equal(got[:3], got[12:])) {
			t.Fatalf("values are %v, and the gradient %v", got, zeros)
		}
	})
}
