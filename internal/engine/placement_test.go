package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

var randomSpec = feature.Spec{Task: feature.Binary, Columns: []feature.Column{
	{Name: "a", Kind: feature.ID}, {Name: "x", Kind: feature.Numeric}, {Name: "bag", Kind: feature.Bag},
	{Name: "s", Kind: feature.Sequence}, {Name: "t", Kind: feature.Sequence},
}}

const randomIDs = 30

func randomBatch(r *rand.Rand, n int) *feature.Batch {
	b := &feature.Batch{N: n, Columns: make([]feature.Values, len(randomSpec.Columns))}
	for e := range n {
		b.Labels, b.Weights = append(b.Labels, float32(r.IntN(2))), append(b.Weights, 0.5+r.Float32())
		for i, c := range randomSpec.Columns {
			v, ids := &b.Columns[i], 1
			if c.Kind.Ragged() {
				ids = r.IntN(4)
				v.Offsets = append(v.Offsets[:e], int32(len(v.IDs)), int32(len(v.IDs)+ids))
			}
			for range ids {
				v.IDs, v.Weights, v.Numbers = append(v.IDs, r.Uint64N(randomIDs)), append(v.Weights, r.Float32()), append(v.Numbers, r.Float32())
			}
		}
	}
	return b
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

// randomLayers has values with many readers, and parameters with many users. Every
// layer is as wide as the others, so any may read any that has the same rows.
func randomLayers(r *rand.Rand) (layers []nn.Layer) {
	width := pick(r, 1, 5, 40)
	byRows, unread := map[string][]string{}, map[string]string{} // rows are a sequence's name, or "" for examples
	add := func(rows string, l nn.Layer) string {
		l.Name = fmt.Sprint(l.Type, len(layers))
		for _, in := range l.Inputs {
			delete(unread, in)
		}
		layers, unread[l.Name] = append(layers, l), rows
		return l.Name
	}
	grow := func(rows string, l nn.Layer) { byRows[rows] = append(byRows[rows], add(rows, l)) }
	embed := func(rows, pool string, columns ...string) {
		grow(rows, nn.Layer{Type: "embedding", Columns: columns, Dim: width, Pool: pool, Rows: randomIDs, Scale: new(0.7), Share: pick(r, "words", "words", "")})
	}
	embed("", "all", "a", "bag")
	embed("s", "none", "s")
	embed("t", "none", "t")
	numbers := add("", nn.Layer{Type: "numeric", Columns: []string{"x"}})
	for range 3 + r.IntN(20) {
		rows := pick(r, "", "", "s", "t")
		x, y := pick(r, byRows[rows]...), pick(r, byRows[rows]...)
		share := func(kind string) string { return pick(r, "", kind+"A", kind+"A", kind+"B") }
		switch kind := r.IntN(10); {
		case kind == 0:
			embed("", pick(r, "sum", "mean"), pick(r, "a", "bag", "s"))
		case kind <= 2:
			grow(rows, nn.Layer{Type: "dense", Inputs: []string{x}, Units: width, Activation: pick(r, "", "relu", "tanh"), Share: share("dense")})
		case kind == 3:
			grow(rows, nn.Layer{Type: pick(r, "add", "multiply"), Inputs: []string{x, y, pick(r, x, y)}})
		case kind == 4:
			grow(rows, nn.Layer{Type: "cross", Inputs: []string{x, y}, Share: share("dense")})
		case kind == 5:
			grow(rows, nn.Layer{Type: "dropout", Inputs: []string{x}, Rate: 0.2})
		case kind == 6:
			grow(rows, nn.Layer{Type: "layer_norm", Inputs: []string{x}, Share: share("norm")})
		case rows == "":
			joined := add("", nn.Layer{Type: "concat", Inputs: []string{x, numbers, y}})
			grow("", nn.Layer{Type: "dense", Inputs: []string{joined}, Units: width, Share: share("joined")})
		case kind == 7:
			grow("", pick(r, nn.Layer{Type: "attention", Inputs: []string{x, pick(r, byRows[""]...)}},
				nn.Layer{Type: "attention", Inputs: []string{x}, Share: share("attention")}))
		default:
			l := nn.Layer{Type: pick(r, "recurrent", "gru"), Inputs: []string{x}, Units: width, Reverse: r.IntN(2) == 0, Pool: pick(r, "none", "last", "max")}
			if l.Share = share(l.Type); l.Pool != "none" {
				rows = ""
			}
			grow(rows, l)
		}
	}
	var ends []string
	for _, l := range slices.Clone(layers) {
		if rows, open := unread[l.Name]; rows != "" {
			ends = append(ends, add("", nn.Layer{Type: "pool", Inputs: []string{l.Name}, Pool: pick(r, "mean", "max", "last")}))
		} else if open {
			ends = append(ends, l.Name)
		}
	}
	add("", nn.Layer{Type: "dense", Inputs: []string{add("", nn.Layer{Type: "concat", Inputs: ends})}, Units: 1})
	return layers
}

// placed puts some layers on random devices, and leaves the others to be spread.
func placed(r *rand.Rand, layers []nn.Layer, newDevice func() device.Device) (*nn.Graph, Devices) {
	layers, devices, named := slices.Clone(layers), 2+r.IntN(3), pick(r, 0, 0.5, 1, 1)
	for i := range layers {
		if r.Float64() < named {
			layers[i].Device = fmt.Sprint("cpu:", r.IntN(devices))
		}
	}
	g := must(nn.Compile(layers, randomSpec))
	d, contexts := Devices{Placement: new(g.Place([]device.Name{{Number: 0}, {Number: 1}, {Number: 2}}))}, 1+r.IntN(4)
	for _, name := range d.Placement.Devices {
		dev := Device{Name: name}
		for range contexts {
			dev.Contexts = append(dev.Contexts, newDevice())
		}
		d.List = append(d.List, dev)
	}
	return g, d
}

// trainRandom returns the digest and some scores after a few steps.
func trainRandom(ctx context.Context, seed uint64, layers []nn.Layer, g *nn.Graph, d Devices, remote bool) (string, error) {
	r := rand.New(rand.NewPCG(seed, 1))
	j := &job.Job{Model: job.Model{Layers: layers}}
	j.Tensors.Optimizer, j.Tables.Storage = new(optim.New(optim.Adam, 0.01)), pick(r, job.Sparse, job.Dense)
	must(j.Resolve(job.Facts{Spec: randomSpec}))
	lanes, target, build := pick(r, 1, 2, 8, 32), "", New
	if remote {
		server := must(pserver.Listen("127.0.0.1:0", pserver.Options{}))
		defer server.Close()
		target, build = server.Addr(), NewRemote
	}
	client := must(gradmesh.Open(ctx, target, gradmesh.Options{Lanes: lanes, Seed: seed}))
	defer client.Close()
	must(0, Declare(ctx, client, j, g))
	e := must(build(ctx, g, client, d))
	for step, n := range []int{40, 3, 37} {
		if _, err := e.Train(ctx, randomBatch(r, n), Step{Number: uint64(step), Lanes: lanes, More: step < 2}); err != nil {
			return "", err
		}
	}
	scores := make([]float32, 150)
	if err := e.Score(ctx, scores, randomBatch(r, len(scores))); err != nil {
		return "", err
	}
	return fmt.Sprint(must(client.Digest(ctx)), scores), nil
}

func TestRandomPlacementsOfRandomGraphsGiveTheUnplacedDigest(t *testing.T) {
	several := 0
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		layers := randomLayers(r)
		want := must(trainRandom(t.Context(), seed, layers, must(nn.Compile(layers, randomSpec)), CPUs(1, 1), false))
		for _, remote := range []bool{false, true} {
			g, d := placed(r, layers, func() device.Device { return cpu.New(1) })
			if got, err := trainRandom(t.Context(), seed, layers, g, d, remote); got != want {
				t.Fatalf("seed %d, remote %v: got %.80s and %v, want %.80s", seed, remote, got, err, want)
			}
			if len(d.List) > 1 {
				several++
			}
		}
	}
	if several < 100 {
		t.Errorf("only %d placements had several devices", several)
	}
}

// A faulty device fails once its team has waited so many times.
type faulty struct {
	device.Device
	left *atomic.Int64
}

var errFault = errors.New("the device broke")

func (f faulty) Wait() error {
	if f.left.Add(-1) == 0 {
		return errFault
	}
	return nil
}

func TestAFailureAtAnyPointStopsEveryDevice(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 2))
		layers, remote := randomLayers(r), seed%2 == 0
		var left atomic.Int64
		g, d := placed(r, layers, func() device.Device { return faulty{cpu.New(1), &left} })
		must(trainRandom(t.Context(), seed, layers, g, d, remote))
		left.Store(1 + r.Int64N(-left.Load()))
		if _, err := trainRandom(t.Context(), seed, layers, g, d, remote); !errors.Is(err, errFault) || err.Error() != errFault.Error() {
			t.Errorf("seed %d: got %v", seed, err)
		}
	}
}
