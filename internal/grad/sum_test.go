package grad

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/optim"
)

var counted = optim.Config{Rule: optim.SGD, L2PerOccurrence: 0.1}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func formOf(t testing.TB, kind param.Kind, typ param.Type, c optim.Config, shape ...int) *Form {
	t.Helper()
	spec, err := param.Spec{Name: "p", Kind: kind, Type: typ, Shape: shape, Optimizer: c}.Resolve()
	check(t, err)
	return FormOf(&spec)
}

// treeOf returns a tree with a lane for each load. A nil load is a missing lane.
func treeOf(loads ...*Load) *Tree {
	t := new(Tree)
	for lane, l := range loads {
		if l != nil {
			t.Leaves = append(t.Leaves, step.Leaf[*Load]{Partial: step.Partial{FirstLane: lane, Lanes: 1, Weight: 1}, Load: l})
		}
	}
	t.Join()
	return t
}

func loadOf[T param.Number](t testing.TB, f *Form, ids []uint64, values []T, counts []float32) *Load {
	t.Helper()
	l := new(Load)
	check(t, l.Fill(f, ids, param.Bytes(values), counts, counts == nil, false, 2))
	return l
}

// noise returns numbers of many sizes, so that the order of adding them shows.
func noise[T param.Number](r *rand.Rand, n int) []T {
	x := make([]T, n)
	for i := range x {
		if param.TypeOf[T]().IsInteger() {
			x[i] = T(r.Uint64())
		} else {
			x[i] = T(math.Ldexp(r.Float64(), r.IntN(20)))
		}
	}
	return x
}

// combine is the model of one addition. Nil is a push that lacks the row.
func combine[T param.Number](a, b []T, lastWins bool) []T {
	if b == nil {
		return a
	}
	sum := slices.Clone(b)
	if !lastWins {
		for i := range a {
			sum[i] += a[i]
		}
	}
	return sum
}

func pairwise[T param.Number](lanes [][]T, lastWins bool) []T {
	if half := len(lanes) / 2; half > 0 {
		return combine(pairwise(lanes[:half], lastWins), pairwise(lanes[half:], lastWins), lastWins)
	}
	return lanes[0]
}

func TestTensorsAddUpPairwise(t *testing.T) {
	testTensorSum[float32](t, counted)
	testTensorSum[float64](t, counted)
	testTensorSum[float64](t, optim.Config{Rule: optim.Assign})
	testTensorSum[int32](t, optim.Config{Rule: optim.Sum})
	testTensorSum[uint32](t, optim.Config{Rule: optim.Assign})
	testTensorSum[int64](t, optim.Config{Rule: optim.Add})
	testTensorSum[uint64](t, optim.Config{Rule: optim.Sum})
}

func testTensorSum[T param.Number](t *testing.T, c optim.Config) {
	r, sum := rand.New(rand.NewPCG(1, 1)), new(Sum)
	for _, rows := range []int{1, 10_001, 3, 200} {
		const lanes, dim = 8, 7
		f := formOf(t, param.Tensor, param.TypeOf[T](), c, rows, dim)
		values, counts, loads := make([][]T, lanes), make([][]float32, lanes), make([]*Load, lanes)
		for _, lane := range r.Perm(lanes)[:1+r.IntN(lanes)] {
			values[lane], counts[lane] = noise[T](r, rows*dim), noise[float32](r, rows)
			loads[lane] = loadOf(t, f, nil, values[lane], counts[lane])
		}
		sum.Of(f, treeOf(loads...), param.Whole, 3)
		if !slices.Equal(param.Numbers[T](sum.Values), pairwise(values, f.lastWins)) {
			t.Errorf("%s, %s, %d rows: the values differ", f.typ, c.Rule, rows)
		}
		if f.counted != (sum.Counts != nil) || f.counted && !slices.Equal(sum.Counts, pairwise(counts, false)) {
			t.Errorf("%s, %s, %d rows: the counts differ", f.typ, c.Rule, rows)
		}
	}
}

func TestRowsAddUpInOrderAndThenPairwise(t *testing.T) {
	sum := new(Sum)
	for seed := range uint64(24) {
		const lanes = 8
		r := rand.New(rand.NewPCG(seed, 1))
		dim, config := []int{1, 3, 16}[seed%3], []optim.Config{counted, {Rule: optim.Assign}}[seed%2]
		f, loads := formOf(t, param.Table, param.Float32, config, 0, dim), make([]*Load, lanes)
		// The model keeps a row's count after its values.
		pushed, most := map[uint64][][]float32{}, 1<<r.IntN(12)
		for _, lane := range r.Perm(lanes)[:1+r.IntN(lanes)] {
			ids := make([]uint64, r.IntN(most))
			values, counts := noise[float32](r, len(ids)*dim), noise[float32](r, len(ids))
			for i := range ids {
				if ids[i] = r.Uint64N(uint64(most)); pushed[ids[i]] == nil {
					pushed[ids[i]] = make([][]float32, lanes)
				}
				row := &pushed[ids[i]][lane]
				*row = combine(*row, slices.Concat(values[i*dim:][:dim], counts[i:i+1]), f.lastWins)
			}
			loads[lane] = loadOf(t, f, ids, values, counts)
		}
		for _, servers := range []int{1, 5, 64} {
			left := maps.Clone(pushed)
			for server := range servers {
				share := param.ShareOf(server, servers)
				sum.Of(f, treeOf(loads...), share, 3)
				for i, id := range sum.IDs {
					if left[id] == nil || !share.Has(param.ShardOf(param.HashOf(id))) {
						t.Fatalf("seed %d: id %d does not belong in share %v, or is there twice", seed, id, share)
					}
					want := pairwise(left[id], f.lastWins)
					if !slices.Equal(param.Numbers[float32](sum.Values)[i*dim:][:dim], want[:dim]) || f.counted && sum.Counts[i] != want[dim] {
						t.Fatalf("seed %d, %d servers: row %d differs", seed, servers, id)
					}
					delete(left, id)
				}
			}
			if len(left) > 0 {
				t.Fatalf("seed %d, %d servers: %d ids are lost", seed, servers, len(left))
			}
		}
	}
}

func TestBadPushesAreRefused(t *testing.T) {
	table, doubles := formOf(t, param.Table, param.Float32, counted, 10, 2), formOf(t, param.Tensor, param.Float64, counted, 200_000)
	row, one, lateNaN := param.Bytes([]float32{1, 2}), []float32{1}, make([]float64, 200_000)
	lateNaN[len(lateNaN)-2] = math.NaN()
	for name, c := range map[string]struct {
		form   *Form
		ids    []uint64
		values []byte
		counts []float32
		want   error
	}{
		"short":          {table, []uint64{1}, row[:4], one, param.ErrShape},
		"torn value":     {table, []uint64{1}, row[:7], one, param.ErrShape},
		"id":             {table, []uint64{10}, row, one, param.ErrRange},
		"infinity":       {table, []uint64{1}, param.Bytes([]float32{1, float32(math.Inf(-1))}), one, param.ErrNonFinite},
		"no counts":      {table, []uint64{1}, row, nil, param.ErrInvalid},
		"many counts":    {table, []uint64{1}, row, []float32{1, 1}, param.ErrShape},
		"negative count": {table, []uint64{1}, row, []float32{-1}, param.ErrInvalid},
		"NaN":            {doubles, nil, param.Bytes(lateNaN), one, param.ErrNonFinite},
		"tensor's ids":   {doubles, []uint64{0}, param.Bytes(lateNaN), one, param.ErrInvalid},
	} {
		for _, keep := range []bool{false, true} {
			l := loadOf(t, table, []uint64{1}, []float32{1, 2}, nil)
			if err := l.Fill(c.form, c.ids, c.values, c.counts, false, keep, 2); !errors.Is(err, c.want) || l.Values != nil {
				t.Errorf("%s: got error %v, want %v and an empty load", name, err, c.want)
			}
		}
	}
}

func TestKeptLoadOutlivesThePushersMemory(t *testing.T) {
	ids, values, counts := []uint64{7}, []float32{1, 2}, []float32{3}
	var l Load
	check(t, l.Fill(formOf(t, param.Table, param.Float32, counted, 0, 2), ids, param.Bytes(values), counts, false, true, 1))
	ids[0], values[1], counts[0] = 0, 0, 0
	if l.Borrowed || l.IDs[0] != 7 || param.Numbers[float32](l.Values)[1] != 2 || l.Counts[0] != 3 {
		t.Errorf("the load is %v, %v, %v", l.IDs, l.Values, l.Counts)
	}
}

func TestOverflowIsJudgedByTheRealSum(t *testing.T) {
	sgd := optim.Config{Rule: optim.SGD}
	table, doubles := formOf(t, param.Table, param.Float32, sgd, 0, 1), formOf(t, param.Tensor, param.Float64, sgd, 1)
	ints := formOf(t, param.Tensor, param.Int32, optim.Config{Rule: optim.Sum}, 1)
	rows := func(ids ...uint64) *Load { return loadOf(t, table, ids, slices.Repeat([]float32{3e38}, len(ids)), nil) }
	double := func(x float64) *Load { return loadOf(t, doubles, nil, []float64{x}, nil) }
	most := loadOf(t, ints, nil, []int32{math.MaxInt32}, nil)
	for name, c := range map[string]struct{ got, want bool }{
		"distinct rows":   {table.Overflows(treeOf(rows(1, 2), rows(3)), 1), false},
		"repeated row":    {table.Overflows(treeOf(rows(1, 1)), 1), true},
		"before the mean": {table.Overflows(treeOf(rows(1), rows(1)), 1000), true},
		"small weight":    {table.Overflows(treeOf(rows(1)), 0.5), true},
		"beyond float32":  {doubles.Overflows(treeOf(double(1e300), double(1e300)), 1), false},
		"cancelling":      {doubles.Overflows(treeOf(double(1e308), double(-1e308)), 1), false},
		"beyond float64":  {doubles.Overflows(treeOf(double(1e308), double(1e308)), 1), true},
		"integers wrap":   {ints.Overflows(treeOf(most, most), 1), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: overflows is %v", name, c.got)
		}
	}
}
