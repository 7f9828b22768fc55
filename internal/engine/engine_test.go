package engine

import (
	"encoding/json"
	"math"
	"os"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/optim"
)

const deepFM = `
- {name: weights, type: embedding, columns: [a, b, c], dim: 1}
- {name: linear, type: pool, inputs: [weights]}
- {name: embeddings, type: embedding, columns: [a, b, c], dim: 4}
- {name: projected, type: numeric, columns: [x, y], dim: 4}
- {name: fields, type: concat, inputs: [embeddings, projected]}
- {name: pairs, type: fm, inputs: [fields]}
- {name: dense0, type: dense, inputs: [fields], units: 10, activation: relu}
- {name: dense1, type: dense, inputs: [dense0], units: 6, activation: relu}
- {name: dense2, type: dense, inputs: [dense1], units: 1}
- {name: score, type: add, inputs: [linear, pairs, dense2]}
`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// The fixture comes from testdata/make_deepfm.py.
func TestTwentyStepsOfDeepFMAgreeWithPyTorch(t *testing.T) {
	var fixture struct {
		First, Last map[string][]float32
		Steps       []struct {
			IDs             [][]uint64
			Numbers         [][]float32
			Labels, Weights []float32
			Loss            float64
		}
	}
	var layers []nn.Layer
	must(0, json.Unmarshal(must(os.ReadFile("testdata/deepfm.json")), &fixture))
	must(0, yaml.Unmarshal([]byte(deepFM), &layers))
	graph := must(nn.Compile(layers, feature.Spec{Task: feature.Binary, Columns: []feature.Column{
		{Name: "a", Kind: feature.ID}, {Name: "b", Kind: feature.ID}, {Name: "c", Kind: feature.ID},
		{Name: "x", Kind: feature.Numeric}, {Name: "y", Kind: feature.Numeric},
	}}))
	if len(fixture.Steps) != 20 || len(fixture.Last) != len(graph.Params) {
		t.Fatalf("the fixture has %d steps and %d parameters", len(fixture.Steps), len(fixture.Last))
	}
	const lanes, tolerance = 4, 1e-5
	ctx := t.Context()
	client := must(gradmesh.Open(ctx, "", gradmesh.Options{Lanes: lanes}))
	defer client.Close()
	for _, p := range graph.Params {
		if p.Role == nn.Embedding {
			start := gradmesh.Init{Kind: gradmesh.Constant, Value: map[string]float64{"embeddings": 0.125}[p.Name]}
			must(client.Table(ctx, p.Name, gradmesh.TableSpec{Dim: p.Cols, Init: start, Optimizer: optim.New(optim.Adagrad, 0.05), Reduce: gradmesh.Mean}))
			continue
		}
		must(client.Tensor(ctx, p.Name, gradmesh.TensorSpec{
			Shape: []int{int(p.Rows), p.Cols}, Values: fixture.First[p.Name], Optimizer: optim.New(optim.Adam, 0.01), Reduce: gradmesh.Mean,
		}))
	}
	e := must(New(ctx, graph, client, CPUs(2, lanes)))
	for i, step := range fixture.Steps {
		b := &feature.Batch{N: len(step.Labels), Labels: step.Labels, Weights: step.Weights}
		for _, ids := range step.IDs {
			b.Columns = append(b.Columns, feature.Values{IDs: ids})
		}
		for _, numbers := range step.Numbers {
			b.Columns = append(b.Columns, feature.Values{IDs: make([]uint64, b.N), Numbers: numbers})
		}
		done, err := e.Train(ctx, b, Step{Number: uint64(i), Lanes: lanes})
		if err != nil || !(math.Abs(done.Loss/done.Weight-step.Loss) <= tolerance) {
			t.Fatalf("step %d: loss %g, PyTorch's %g; error %v", i, done.Loss/done.Weight, step.Loss, err)
		}
	}
	for _, p := range graph.Params {
		want := fixture.Last[p.Name]
		got, ids := make([]float32, len(want)), make([]uint64, len(want)/p.Cols)
		for i := range ids {
			ids[i] = uint64(i)
		}
		must(0, e.teams[0].workers[0].Pull(p, got, ids))
		for i := range want {
			if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
				t.Errorf("%s[%d] is %g, PyTorch's %g", p.Name, i, got[i], want[i])
			}
		}
	}
}
