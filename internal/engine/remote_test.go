package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

// Servers can undo one step and no more, so recovery rests on this.
func TestNoPushLeavesUntilEveryParameterHasTakenTheStepBefore(t *testing.T) {
	var layers []nn.Layer
	must(0, yaml.Unmarshal([]byte(deepFM), &layers))
	graph := must(nn.Compile(layers, feature.Spec{Task: feature.Binary, Columns: []feature.Column{
		{Name: "a", Kind: feature.ID}, {Name: "b", Kind: feature.ID}, {Name: "c", Kind: feature.ID},
		{Name: "x", Kind: feature.Numeric}, {Name: "y", Kind: feature.Numeric},
	}}))
	one := feature.Values{IDs: []uint64{0}, Numbers: []float32{1}}
	for _, b := range []*feature.Batch{
		{Columns: make([]feature.Values, 5)}, // with no example, a worker has no row to ask for
		{N: 1, After: 1, Labels: []float32{1}, Weights: []float32{1}, Columns: slices.Repeat([]feature.Values{one}, 5)},
	} {
		ctx, target := t.Context(), ""
		for _, comma := range []string{",", ""} {
			s := must(pserver.Listen("127.0.0.1:0", pserver.Options{}))
			defer s.Close()
			target += s.Addr() + comma
		}
		var clients [2]*gradmesh.Client
		for rank := range clients {
			c := must(gradmesh.Open(ctx, target, gradmesh.Options{Workers: 2, Rank: rank}))
			defer c.Close()
			for _, p := range graph.Params {
				if rule := optim.New(optim.SGD, 0.1); p.Role == nn.Embedding {
					must(c.Table(ctx, p.Name, gradmesh.TableSpec{Dim: p.Cols, Optimizer: rule}))
				} else {
					must(c.Tensor(ctx, p.Name, gradmesh.TensorSpec{Shape: []int{int(p.Rows), p.Cols}, Optimizer: rule}))
				}
			}
			clients[rank] = c
		}
		e, peer := must(NewRemote(ctx, graph, clients[0], CPUs(1, 1))), must(find(ctx, graph, clients[1]))
		push := func(i int) {
			if p := graph.Params[i]; peer[i].table != nil {
				peer[i].table.StartPush(ctx, nil, nil)
			} else {
				peer[i].tensor.StartPush(ctx, make([]float32, int(p.Rows)*p.Cols))
			}
		}
		must(e.Train(ctx, b, Step{Lanes: 2, More: true}))
		// In each step the peer is late with another parameter.
		for late := range peer {
			for i := range peer {
				if i != late {
					push(i)
				}
			}
			done := make(chan error)
			go func() {
				_, err := e.Train(ctx, b, Step{Lanes: 2, More: late%2 == 0})
				done <- err
			}()
			time.Sleep(20 * time.Millisecond)
			for i, h := range e.params {
				if step := h.at(gradmesh.Partial{}).Step; step != uint64(late+1) {
					t.Errorf("%d examples: %s was pushed for step %d, while %s lacked step %d", b.N, graph.Params[i].Name, step-1, graph.Params[late].Name, late)
				}
			}
			push(late)
			must(0, <-done)
		}
		for i := range peer {
			push(i)
		}
		must(0, e.Flush(ctx))
	}
}
