package feature

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/data"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// fitRows fits a table whose first row is its header and whose label is y.
func fitRows(spec Spec, hints Hints, rows [][]string) (*Fit, error) {
	h := &data.Header{Path: "f"}
	for _, name := range rows[0] {
		h.Columns = append(h.Columns, data.Column{Name: name})
	}
	spec.Label = "y"
	s, err := NewSample(h, spec, hints, 1)
	if err != nil {
		return nil, err
	}
	b, err := s.Bind(h)
	if err != nil {
		return nil, err
	}
	for _, cells := range rows[1:] {
		row := data.NewRow(cells)
		if err := s.Add(b, &row); err != nil {
			return nil, err
		}
	}
	return s.Fit(true, 2)
}

func TestIntegerIDsAreToldFromAmounts(t *testing.T) {
	own := func(x int) float64 { return float64(kernel.Mix64(uint64(x))%200)/100 - 1 }
	none := func(int) float64 { return 0 }
	rising := func(x int) float64 { return math.Log1p(float64(x))/3 - 1 }
	zipf := func(r *rand.Rand) int { return int(rand.NewZipf(r, 1.1, 10, 20_000).Uint64()) }
	count := func(r *rand.Rand) int { return int(math.Exp(3 + 2*r.NormFloat64())) }
	even := func(n int) func(*rand.Rand) int { return func(r *rand.Rand) int { return r.IntN(n) } }
	for _, c := range []struct {
		about, name string
		draw        func(*rand.Rand) int
		logit       func(int) float64
		want        Kind
	}{
		{"even ids", "x", even(3000), own, Categorical},
		{"even ids that matter only in pairs", "x", even(3000), none, Categorical},
		{"ids ranked by popularity", "x", zipf, own, Categorical},
		{"ids whose order says a little", "x", even(3000), func(x int) float64 { return own(x) + float64(x)/3000 }, Categorical},
		{"scattered codes", "x", func(r *rand.Rand) int { x := zipf(r) * 7919 % 20_011; return x * x }, none, Categorical},
		{"huge ids", "x", func(r *rand.Rand) int { return r.Int() }, none, Categorical},
		{"rare ids, by name", "authorId", even(1e7), none, Categorical},
		{"few ids, by name", "ROLE_CODE", even(20), none, Categorical},
		{"a name that only ends like one", "paid", even(20), none, Numeric},
		{"counts", "x", count, rising, Numeric},
		{"counts that say nothing", "x", count, none, Numeric},
		{"even amounts", "x", even(3000), func(x int) float64 { return float64(x)/3000 - 0.5 }, Numeric},
		{"measurements", "x", func(r *rand.Rand) int { return int(3000 + 300*r.NormFloat64()) }, none, Numeric},
		{"amounts that seldom repeat", "x", even(40_000), own, Numeric},
		{"times", "timestamp", even(3000), own, Numeric},
	} {
		r := rand.New(rand.NewPCG(1, 2))
		rows := [][]string{{"y", c.name}}
		for range 30_000 {
			x := c.draw(r)
			rows = append(rows, []string{strconv.FormatBool(r.Float64()*(1+math.Exp(-c.logit(x))) < 1), strconv.Itoa(x)})
		}
		fit, err := fitRows(Spec{}, Hints{}, rows)
		if err != nil {
			t.Fatal(err)
		}
		if got := fit.Encoder.Spec().Columns[0].Kind; got != c.want {
			t.Errorf("%s: %s, want %s", c.about, got, c.want)
		}
	}
}

func TestKindsAndWarnings(t *testing.T) {
	digits, serial := strings.Repeat("1 2 3 4 5 ", 20), ""
	for i := range 60 {
		serial += strconv.Itoa(i) + " "
	}
	for _, c := range []struct {
		cells   string
		want    Kind
		warning string
	}{
		{digits + "NA ? 2.5 -1e3", Numeric, ""},
		{"980 1.020 75 2.149 640", Numeric, "if it marks thousands"},
		{"980 1.020 75 2.149 0.5", Numeric, ""},
		{digits + "oops", Numeric, ""}, // so that the word is a bad row
		{strings.Repeat("1,234 ", 20), Numeric, "no values"},
		{digits + strings.Repeat("many ", 9), Categorical, `words such as "many"`},
		{strings.Repeat("2 3 4 5more ", 9), Categorical, ""},
		{strings.Repeat("02134 90210 10001 ", 9), Categorical, ""},
		{strings.Repeat("? ", 20), Categorical, "no values"},
		{serial, Numeric, "a different value in every row"},
		{strings.ReplaceAll(serial, " ", "x "), Categorical, "a different value in every row"},
		{strings.ReplaceAll(serial, " ", ".5 "), Numeric, ""},
	} {
		rows := [][]string{{"y", "x"}}
		for i, cell := range strings.Fields(c.cells) {
			rows = append(rows, []string{strconv.Itoa(i % 2), cell})
		}
		fit, err := fitRows(Spec{}, Hints{}, rows)
		if err != nil {
			t.Fatal(err)
		}
		got, warning := fit.Encoder.Spec().Columns[0].Kind, strings.Join(fit.Warnings, "")
		if got != c.want || !strings.Contains(warning, c.warning) || c.warning == "" && warning != "" {
			t.Errorf("%s: %s with warning %q; want %s with %q", c.cells, got, warning, c.want, c.warning)
		}
	}
}

func TestTaskFromLabels(t *testing.T) {
	for _, c := range []struct {
		labels string
		spec   Spec
		want   string
	}{
		{"1 0 1.0", Spec{}, "binary 0 1"},
		{"+1 -1 1", Spec{}, "binary -1 1"},
		{"10 9", Spec{}, "binary 9 10"},
		{"yes no", Spec{}, "binary no yes"},
		{"True FALSE true", Spec{}, "binary false true"},
		{"yes no", Spec{Positive: "no"}, "binary yes no"},
		{"0 1", Spec{Positive: "1.0"}, "binary 0 1"},
		{"0 1 0 1 label", Spec{}, "binary 0 1"},
		{"0 0", Spec{Classes: []string{"0", "1"}}, "binary 0 1"},
		{"dog cat bird", Spec{}, "multiclass bird cat dog"},
		{"10 2 1", Spec{Task: Multiclass}, "multiclass 1 2 10"},
		{"1 2.5 4", Spec{}, "regression"},
		{"1 2 4", Spec{Task: Regression}, "regression"},
		{"1 2 4", Spec{}, "say --task regression"},
		{"1 2 4", Spec{Task: Binary}, `needs two: "1", "2", "4"`},
		{"yes no Yes", Spec{}, `"Yes" and "yes" look like one`},
		{"1 1.0", Spec{}, `every label is "1"`},
		{"0 1 NA", Spec{}, "the label is missing"},
		{"a b", Spec{Positive: "c"}, `"c" is not one of the labels "a", "b"`},
		{"0 1", Spec{Task: "sorting"}, `unknown task "sorting"`},
		{"0 1", Spec{Classes: []string{"1", "+1"}}, "listed twice"},
	} {
		rows := [][]string{{"y", "x"}}
		for label := range strings.FieldsSeq(c.labels) {
			rows = append(rows, []string{label, "a"})
		}
		fit, err := fitRows(c.spec, Hints{}, rows)
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: %v, want %s", c.labels, err, c.want)
			}
			continue
		}
		spec := fit.Encoder.Spec()
		if got := strings.Join(append([]string{string(spec.Task)}, spec.Classes...), " "); got != c.want ||
			spec.Task == Binary && spec.Positive != spec.Classes[1] {
			t.Errorf("%s: %s with positive %q, want %s", c.labels, got, spec.Positive, c.want)
		}
	}
}

func TestHintsChooseColumns(t *testing.T) {
	rows := [][]string{{"f10", "y", "f2", "w", "1-2", ""}, {"1", "0", "1", "1", "1", "1"}, {"2", "1", "2", "2", "2", "2"}}
	for _, c := range []struct {
		spec  Spec
		hints Hints
		want  string
	}{
		{Spec{}, Hints{}, "1-2:n f2:n f10:n w:n"},
		{Spec{Weight: "4"}, Hints{Categorical: []string{"all"}, Numeric: []string{"F2"}}, "1-2:c f2:n f10:c"},
		{Spec{}, Hints{Categorical: []string{"1-3"}, Ignore: []string{"w,1-2"}}, "f2:c f10:c"},
		{Spec{}, Hints{Ignore: []string{"all"}, Numeric: []string{"3"}}, "f2:n"},
		{Spec{Columns: []Column{{Name: "w", Kind: ID}, {Name: "f2"}}}, Hints{Categorical: []string{"f10"}}, "w:i f2:n f10:c"},
		{Spec{}, Hints{Ignore: []string{"f3"}}, `no column "f3" among "f10", "y"`},
		{Spec{}, Hints{Ignore: []string{"3-9"}}, "no columns 3-9: there are 6"},
		{Spec{}, Hints{Ignore: []string{"all"}}, "no column is left"},
		{Spec{}, Hints{Ignore: []string{"w"}, Numeric: []string{"4"}}, `"w" cannot be both numeric and ignored`},
		{Spec{Columns: []Column{{Name: "y"}}}, Hints{}, "cannot be an input too"},
		{Spec{Columns: []Column{{Name: "w", Kind: "prose"}}}, Hints{}, `unknown kind "prose"`},
	} {
		fit, err := fitRows(c.spec, c.hints, rows)
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%+v: %v, want %s", c.hints, err, c.want)
			}
			continue
		}
		var got []string
		for _, column := range fit.Encoder.Spec().Columns {
			got = append(got, column.Name+":"+string(column.Kind[:1]))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: %v, want %s", c.hints, got, c.want)
		}
	}
}
