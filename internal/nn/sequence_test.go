package nn

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// An arrayStore has each parameter whole, tables too. Without grads it drops pushes.
type arrayStore struct{ values, grads map[string][]float32 }

func (s arrayStore) Pull(p *Param, dst []float32, ids []uint64) error {
	if !p.ByRow() {
		copy(dst, s.values[p.Name])
	}
	for i, id := range ids {
		copy(dst[i*p.Cols:][:p.Cols], s.values[p.Name][int(id)*p.Cols:])
	}
	return nil
}

func (s arrayStore) Push(p *Param, grads []float32, ids []uint64, _ []float32) error {
	if s.grads == nil {
		return nil
	}
	whole := make([]float32, len(s.values[p.Name]))
	if s.grads[p.Name] = whole; !p.ByRow() {
		copy(whole, grads)
	}
	for i, id := range ids {
		copy(whole[int(id)*p.Cols:][:p.Cols], grads[i*p.Cols:])
	}
	return nil
}

// sequenceBatch has a column for each list of sequences, and labels of zero.
func sequenceBatch(columns ...[][]uint64) *feature.Batch {
	n := len(columns[0])
	b := &feature.Batch{N: n, Labels: make([]float32, n), Weights: slices.Repeat([]float32{1}, n)}
	for _, sequences := range columns {
		v := feature.Values{Offsets: []int32{0}}
		for _, ids := range sequences {
			v.IDs = append(v.IDs, ids...)
			v.Offsets = append(v.Offsets, int32(len(v.IDs)))
		}
		b.Columns = append(b.Columns, v)
	}
	return b
}

// sequenceGraph compiles a regression over sequences named s0 to s7.
func sequenceGraph(t testing.TB, text string) *Graph {
	t.Helper()
	spec := feature.Spec{Task: feature.Regression}
	for i := range 8 {
		spec.Columns = append(spec.Columns, feature.Column{Name: fmt.Sprint("s", i), Kind: feature.Sequence})
	}
	g, err := Compile(parse(t, text), spec)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// wantClose allows for float32 against PyTorch's float64, kept to six digits.
func wantClose(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(g, w float32) bool { return math.Abs(float64(g-w)) <= 1e-5*max(1, math.Abs(float64(w))) }) {
		t.Errorf("%s:\ngot  %v\nwant %v", what, got, want)
	}
}

func TestSequenceLayersAgreeWithPyTorch(t *testing.T) {
	var fixture struct {
		Dim        int
		Sequences  [][]uint64
		Candidates []uint64
		Labels     []float32
		Cases      []struct {
			Keys   string
			Params map[string][]float32
			Pools  map[string]struct {
				Outputs []float32
				Grads   map[string][]float32
			}
		}
	}
	text, err := os.ReadFile("testdata/sequences.json")
	if err = errors.Join(err, json.Unmarshal(text, &fixture)); err != nil || len(fixture.Cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	b := sequenceBatch(fixture.Sequences, slices.Collect(slices.Chunk(fixture.Candidates, 1)))
	b.Labels = fixture.Labels
	for _, c := range fixture.Cases {
		for pool, want := range c.Pools {
			layers, top := fmt.Sprintf("name: x, type: embedding, columns: [s0], dim: %d, pool: none, share: table\n", fixture.Dim), "layer"
			if strings.Contains(c.Keys, "candidate") {
				layers += fmt.Sprintf("name: candidate, type: embedding, columns: [s1], dim: %d, share: table\n", fixture.Dim)
			}
			if layers += fmt.Sprintf("name: layer, %s, pool: %q\n", c.Keys, pool); pool == poolNone {
				layers, top = layers+"name: end, type: pool, inputs: [layer], pool: last\n", "end"
			}
			g := sequenceGraph(t, layers+"name: out, type: dense, units: 1, bias: false, inputs: ["+top+"]")
			p, s := g.NewPass(cpu.New(1)), arrayStore{c.Params, map[string][]float32{}}
			if _, err := p.Train(s, b, []int32{0, 3, int32(b.N)}, 0); err != nil || len(s.grads) != len(want.Grads) {
				t.Fatalf("%s: %d gradients, want %d: %v", layers, len(s.grads), len(want.Grads), err)
			}
			for name, grad := range want.Grads {
				wantClose(t, layers+name, s.grads[name], grad)
			}
			// With a unit vector for the last weight, the score is one of the outputs.
			weight := c.Params["out.weight"]
			got := make([]float32, b.N*len(weight))
			for j := range weight {
				c.Params["out.weight"] = make([]float32, len(weight))
				c.Params["out.weight"][j] = 1
				scores, _ := p.Score(s, b, 0, b.N)
				for i, score := range scores {
					got[i*len(weight)+j] = score
				}
			}
			c.Params["out.weight"] = weight
			wantClose(t, layers+"outputs", got, want.Outputs)
		}
	}
}

// poolings are the ways to make a vector of a sequence, as keys of a layer.
var poolings = []string{
	"type: pool, pool: max", "type: pool, pool: last", "type: pool, pool: mean", "type: attention",
	"type: recurrent, pool: last", "type: recurrent, pool: max, activation: relu, reverse: true",
	"type: gru, units: 9, pool: max", "type: gru, units: 9, pool: last, reverse: true",
}

// pooling returns a model that scores a pooling of s0, and values for it.
func pooling(t *testing.T, keys string) (*Graph, arrayStore) {
	g := sequenceGraph(t, `name: x, type: embedding, columns: [s0], dim: 9, pool: none, rows: 4
		name: y, inputs: [x], `+keys+"\nname: out, type: dense, inputs: [y], units: 1, bias: false")
	return g, randomStore(g)
}

func randomStore(g *Graph) arrayStore {
	r, s := rand.New(rand.NewPCG(1, 1)), arrayStore{map[string][]float32{}, map[string][]float32{}}
	for _, p := range g.Params {
		for range int(p.Rows) * p.Cols {
			s.values[p.Name] = append(s.values[p.Name], 0.2*(r.Float32()-0.5))
		}
	}
	return s
}

func TestBatchesWithoutIDsScoreZeroAndTeachNothing(t *testing.T) {
	for _, keys := range poolings {
		g, s := pooling(t, keys)
		p := g.NewPass(cpu.New(1))
		for _, sequences := range [][][]uint64{{{}, {}, {}}, {}} {
			// A full batch first leaves its numbers in the device's memory.
			_, err := p.Train(s, sequenceBatch([][]uint64{{1, 2}, {3}, {0, 1, 2}}), []int32{0, 3}, 0)
			b := sequenceBatch(sequences)
			b.Labels = b.Weights
			loss, emptyErr := p.Train(s, b, []int32{0, 0, int32(b.N)}, 0)
			if err != nil || emptyErr != nil || loss != float64(b.N) {
				t.Errorf("%s: loss %g for %d labels of 1; %v, %v", keys, loss, b.N, err, emptyErr)
			}
			for name, grad := range s.grads {
				wantClose(t, keys+": "+name, grad, make([]float32, len(grad)))
			}
		}
	}
}

func TestNaNInASequenceReachesTheLoss(t *testing.T) {
	for _, keys := range poolings {
		for _, ids := range [][]uint64{{0, 1, 2}, {1, 0, 2}, {1, 2, 0}} {
			for _, col := range []int{0, 8} { // in the vector kernels, and in their tails
				g, s := pooling(t, keys)
				s.values["x"][col] = float32(math.NaN())
				_, err := g.NewPass(cpu.New(1)).Train(s, sequenceBatch([][]uint64{ids}), []int32{0, 1}, 0)
				if unread := keys == "type: pool, pool: last" && ids[2] != 0; errors.Is(err, ErrLoss) == unread {
					t.Errorf("%s over %v: %v", keys, ids, err)
				}
			}
		}
	}
}

func TestTheFirstOfEqualMaximaGetsTheGradient(t *testing.T) {
	g, s := pooling(t, "type: pool, pool: max")
	s.values["x"], s.values["out.weight"] = slices.Repeat([]float32{1}, 4*9), slices.Repeat([]float32{1}, 9)
	if _, err := g.NewPass(cpu.New(1)).Train(s, sequenceBatch([][]uint64{{2, 0, 3}}), []int32{0, 1}, 0); err != nil {
		t.Fatal(err)
	}
	wantClose(t, "x", s.grads["x"], slices.Concat(make([]float32, 2*9), slices.Repeat([]float32{2 * 9}, 9), make([]float32, 9)))
}

func TestAttentionTakesScoresOfAnySize(t *testing.T) {
	g, s := pooling(t, "type: attention, scale: 1000000")
	s.values["y.query"], s.values["out.weight"] = slices.Repeat([]float32{1}, 9), slices.Repeat([]float32{1}, 9)
	s.values["x"] = make([]float32, 4*9)
	s.values["x"][0], s.values["x"][9], s.values["x"][18], s.values["x"][27] = -3, -2, 5, 4
	scores, _ := g.NewPass(cpu.New(1)).Score(s, sequenceBatch([][]uint64{{0, 1}, {3, 2, 0}}), 0, 2)
	wantClose(t, "scores", scores, []float32{-2, 5})
}

// A tally counts the memory that a pass asks for, and the rows that it multiplies.
type tally struct {
	device.Device
	buffers, values, rows int
}

func (d *tally) New(rows, cols int) device.Matrix {
	d.buffers, d.values = d.buffers+1, d.values+rows*cols
	return d.Device.New(rows, cols)
}

func (d *tally) MatMul(dst device.Matrix, p device.Product) {
	d.rows += dst.Rows
	d.Device.MatMul(dst, p)
}

func TestCostFollowsTheIDsAndNotTheLongestSequence(t *testing.T) {
	for _, keys := range poolings {
		g, s := pooling(t, keys)
		var costs []tally
		even, skewed := slices.Repeat([][]uint64{make([]uint64, 11)}, 100), slices.Repeat([][]uint64{{0}}, 100)
		skewed[50] = make([]uint64, 1001)
		for _, sequences := range [][][]uint64{even, skewed} {
			d := &tally{Device: cpu.New(1)}
			if _, err := g.NewPass(d).Train(s, sequenceBatch(sequences), []int32{0, 100}, 0); err != nil {
				t.Fatal(err)
			}
			costs = append(costs, tally{nil, d.buffers, d.values, d.rows})
		}
		if costs[0] != costs[1] {
			t.Errorf("%s: %+v for even lengths, but %+v for skewed ones", keys, costs[0], costs[1])
		}
	}
}

// BenchmarkSequences times a training pass on one thread.
func BenchmarkSequences(b *testing.B) {
	var towers string
	for i := range 8 {
		towers += fmt.Sprintf(`name: x%[1]d, type: embedding, columns: [s%[1]d], dim: 128, pool: none, rows: 1000, share: words
			name: h%[1]d, type: recurrent, inputs: [x%[1]d], pool: last, share: cell
			`, i)
	}
	towers += "name: y, type: concat, inputs: [h0, h1, h2, h3, h4, h5, h6, h7]"
	const words = "name: x, type: embedding, columns: [s0], dim: 64, pool: none, rows: 1000\nname: y, inputs: [x], "
	short := func(r *rand.Rand) int { return 5 + r.IntN(26) }
	tailed := func(r *rand.Rand) int { return min(200, 1+int(20*r.ExpFloat64())) }
	for _, c := range []struct {
		name, layers             string
		columns, examples, lanes int
		length                   func(*rand.Rand) int
		productsPerID            int // multiply-adds, forward
	}{
		{"towers/25", towers, 8, 25, 1, short, 128 * 128},
		{"towers/100", towers, 8, 100, 4, short, 128 * 128},
		{"gru", words + "type: gru, units: 64, pool: max", 1, 64, 1, tailed, 2 * 64 * 192},
		{"attention", words + "type: attention", 1, 64, 1, tailed, 2 * 64},
	} {
		b.Run(c.name, func(b *testing.B) {
			g, r := sequenceGraph(b, c.layers+"\nname: out, type: dense, inputs: [y], units: 1"), rand.New(rand.NewPCG(1, 2))
			columns, ids := make([][][]uint64, c.columns), 0
			for i := range c.columns * c.examples {
				sequence := make([]uint64, c.length(r))
				for j := range sequence {
					sequence[j] = r.Uint64N(1000)
				}
				columns[i%c.columns], ids = append(columns[i%c.columns], sequence), ids+len(sequence)
			}
			var lanes []int32
			for l := range c.lanes + 1 {
				lanes = append(lanes, int32(l*c.examples/c.lanes))
			}
			p, s, batch := g.NewPass(cpu.New(1)), arrayStore{values: randomStore(g).values}, sequenceBatch(columns...)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.Train(s, batch, lanes, 0); err != nil {
					b.Fatal(err)
				}
			}
			perID := float64(b.Elapsed()) / float64(b.N*ids)
			b.ReportMetric(perID, "ns/id")
			b.ReportMetric(6*float64(c.productsPerID)/perID, "GFLOP/s")
		})
	}
}
