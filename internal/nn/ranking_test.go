package nn

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// In each, example i reads row i of the tables, whose gradients are thus the loss's own.
var rankingGraphs = map[string]string{
	"groups": "name: left, type: embedding, columns: [row], dim: 1",
	"pairs": `name: left, type: embedding, columns: [row], dim: 1
		name: right, type: embedding, columns: [row], dim: 1
		name: out, type: pair, inputs: [left, right]`,
	"towers": `name: left, type: embedding, columns: [row], dim: 3
		name: right, type: embedding, columns: [row], dim: 3
		name: out, type: two_tower, inputs: [left, right], scale: 1.5`,
}

// A rankingCase is one of testdata/ranking.json, and the store of its tables.
type rankingCase struct {
	Labels, Weights []float32
	Loss            float64
	Values, Grads   map[string][]float32

	pass   *Pass
	batch  *feature.Batch
	lanes  []int32
	pushed map[string][]float32
}

func (c *rankingCase) Pull(p *Param, dst []float32, ids []uint64) error {
	for i, id := range ids {
		copy(dst[i*p.Cols:], c.Values[p.Name][int(id)*p.Cols:][:p.Cols])
	}
	return nil
}

func (c *rankingCase) Push(p *Param, grads []float32, ids []uint64, _ []float32) error {
	for i, id := range ids {
		copy(c.pushed[p.Name][int(id)*p.Cols:], grads[i*p.Cols:][:p.Cols])
	}
	return nil
}

// run takes the lanes in runs of the given length.
func (c *rankingCase) run(t *testing.T, length int) (loss float64, grads map[string][]float32) {
	t.Helper()
	c.pushed = map[string][]float32{}
	for name, values := range c.Values {
		c.pushed[name] = make([]float32, len(values))
	}
	for first := 0; first < len(c.lanes)-1; first += length {
		part, err := c.pass.Train(c, c.batch, c.lanes[first:][:length+1], 0)
		if loss += part; err != nil {
			t.Fatal(err)
		}
	}
	return loss, c.pushed
}

func eachRankingCase(t *testing.T, test func(t *testing.T, c *rankingCase)) {
	var fixture struct {
		Lanes  []int32
		Groups []uint64
		Cases  map[string]*rankingCase
	}
	text, err := os.ReadFile("testdata/ranking.json")
	if err == nil {
		err = json.Unmarshal(text, &fixture)
	}
	if err != nil {
		t.Fatal(err)
	}
	rows := make([]uint64, len(fixture.Groups))
	for i := range rows {
		rows[i] = uint64(i)
	}
	spec := feature.Spec{Task: feature.Ranking, Label: "y", Group: "query", Columns: []feature.Column{{Name: "row", Kind: feature.ID}}}
	for name, layers := range rankingGraphs {
		t.Run(name, func(t *testing.T) {
			g, err := Compile(parse(t, layers), spec)
			if err != nil {
				t.Fatal(err)
			}
			c := fixture.Cases[name]
			c.pass, c.lanes = g.NewPass(cpu.New(1)), fixture.Lanes
			c.batch = &feature.Batch{N: len(rows), Labels: c.Labels, Weights: c.Weights, Groups: fixture.Groups, Columns: []feature.Values{{IDs: rows}}}
			test(t, c)
		})
	}
}

func TestRankingLossesAgreeWithPyTorch(t *testing.T) {
	// PyTorch computed in float64, so this is our own rounding.
	near := func(got, want float64) bool { return math.Abs(got-want) <= 2e-6*max(1, math.Abs(want)) }
	eachRankingCase(t, func(t *testing.T, c *rankingCase) {
		loss, grads := c.run(t, 4)
		if !near(loss, c.Loss) {
			t.Errorf("loss %g, want %g", loss, c.Loss)
		}
		for name, want := range c.Grads {
			if !slices.EqualFunc(grads[name], want, func(a, b float32) bool { return near(float64(a), float64(b)) }) {
				t.Errorf("%s: gradient %v, want %v", name, grads[name], want)
			}
		}
	})
}

func TestRankingGradientsAgreeWithFiniteDifferences(t *testing.T) {
	eachRankingCase(t, func(t *testing.T, c *rankingCase) {
		clear(c.Values["left"][:len(c.Values["left"])/c.batch.N]) // its large loss would drown the differences
		_, grads := c.run(t, 4)
		for name, values := range c.Values {
			for i, x := range values {
				// The float32 losses have errors near 1e-6, which become 1e-4 here.
				const h, tolerance = 1.0 / 128, 5e-4
				values[i] = x + h
				up, _ := c.run(t, 4)
				values[i] = x - h
				down, _ := c.run(t, 4)
				values[i] = x
				if want := (up - down) / (2 * h); !(math.Abs(float64(grads[name][i])-want) <= tolerance) {
					t.Errorf("%s[%d]: gradient %g, finite difference %g", name, i, grads[name][i], want)
				}
			}
		}
	})
}

func TestRankingGradientsDoNotDependOnTheRuns(t *testing.T) {
	eachRankingCase(t, func(t *testing.T, c *rankingCase) {
		_, want := c.run(t, 4)
		for _, length := range []int{1, 2} {
			_, got := c.run(t, length)
			for name := range want {
				if !slices.Equal(got[name], want[name]) {
					t.Errorf("%s, %d lanes at a time: %v, want %v", name, length, got[name], want[name])
				}
			}
		}
	})
}
