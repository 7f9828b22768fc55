// Package engine runs a graph against a client's parameters: it deals a
// batch's lanes out to devices and pushes their gradients. It knows one step;
// package train knows when to take the next.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/device/cpu"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/parallel"
)

// Devices are where an engine computes. No result depends on them.
type Devices struct {
	List []device.Device // each is driven by a thread of its own
	// Cached is set if they do best on only as many examples at once as keep
	// their layers' outputs in a processor's cache.
	Cached bool
}

// CPUs shares threads among at most the given number of CPU devices.
func CPUs(threads, most int) Devices {
	d := Devices{Cached: true}
	n := min(threads, most)
	for range n {
		d.List = append(d.List, cpu.New((threads+n-1)/n))
	}
	return d
}

// Close closes every device.
func (d Devices) Close() error {
	var errs []error
	for _, dev := range d.List {
		errs = append(errs, dev.Close())
	}
	return errors.Join(errs...)
}

// An Engine serves one goroutine at a time.
type Engine struct {
	graph    *nn.Graph
	client   *gradmesh.Client
	workers  []*worker
	examples int     // the most that a worker takes at once, where lanes allow
	mirror   *mirror // nil unless the parameters are on servers
}

// New returns an engine over parameters that the client already has.
func New(ctx context.Context, g *nn.Graph, c *gradmesh.Client, d Devices) (*Engine, error) {
	params, err := find(ctx, g, c)
	if err != nil {
		return nil, err
	}
	e := &Engine{graph: g, client: c, examples: 1 << 30}
	if d.Cached {
		// Fewer than 512 would pack each weight matrix for too little work.
		e.examples = min(max(512, 1<<20/g.Width), 2048)
	}
	for _, dev := range d.List {
		w := &worker{pass: g.NewPass(dev), params: params}
		w.store, e.workers = w, append(e.workers, w)
	}
	return e, nil
}

// Graph returns the model that the engine runs.
func (e *Engine) Graph() *nn.Graph { return e.graph }

// A Step says which step a batch is for.
type Step struct {
	Number    uint64 // from 0
	Lanes     int
	Seed      uint64
	RateScale float64
	// More is set if the next step may use the values that this one leaves, so
	// that they can be pulled early.
	More bool
}

// Part returns the examples, of a step's n, that the client's lanes need.
func (e *Engine) Part(n, lanes int) (first, end int) {
	if e.graph.Ranking == nn.Groups {
		return 0, n // where lanes start depends on the groups
	}
	first, end = e.client.Lanes()
	return first * n / lanes, end * n / lanes
}

// A Result describes the examples in the client's lanes.
type Result struct {
	Examples     int
	Loss, Weight float64 // sums; the loss is weighted
}

// Train takes the client's lanes through one step. The batch must have their
// Part. After an error, some parameters may have taken the step and others not.
func (e *Engine) Train(ctx context.Context, b *feature.Batch, s Step) (done Result, err error) {
	starts := make([]int32, s.Lanes+1)
	for l := range starts {
		starts[l] = int32(l*(b.Before+b.N+b.After)/s.Lanes - b.Before)
		if e.graph.Ranking == nn.Groups {
			starts[l] = nearestEdge(b.Groups, starts[l])
		}
	}
	first, end := e.client.Lanes()
	done.Examples = int(starts[end] - starts[first])
	runs, noise := e.cut(first, end, done.Examples), kernel.Mix64(kernel.Mix64(s.Seed)+s.Number)
	if e.mirror != nil {
		e.mirror.begin(ctx, len(runs), s.More)
	}
	err = e.each(ctx, len(runs), true, func(w *worker, i int) (err error) {
		r := &runs[i]
		lanes := starts[r.first:][:r.lanes+1]
		r.weight = treeWeight(b.Weights, lanes)
		w.partial = gradmesh.Partial{FirstLane: r.first, Lanes: r.lanes, Weight: r.weight, RateScale: s.RateScale}
		r.loss, err = w.pass.Train(w.store, b, lanes, noise)
		r.forward, r.backward = w.pass.Forward, w.pass.Backward
		return err
	})
	if errors.Is(err, nn.ErrLoss) {
		err = fmt.Errorf("step %d: %w", s.Number, err)
	}
	work, abreast := gradmesh.Work{Steps: 1, Examples: int64(done.Examples)}, time.Duration(min(len(runs), len(e.workers)))
	for _, r := range runs {
		done.Loss, done.Weight = done.Loss+r.loss, done.Weight+float64(r.weight)
		work.Forward, work.Backward = work.Forward+r.forward/abreast, work.Backward+r.backward/abreast
	}
	e.client.Record(work)
	return done, err
}

// nearestEdge moves a lane's start to the nearer end of the group that it would split.
func nearestEdge(groups []uint64, at int32) int32 {
	within := func(i int32) bool { return i > 0 && int(i) < len(groups) && groups[i] == groups[i-1] }
	for by := int32(0); ; by++ {
		if !within(at - by) {
			return at - by
		} else if !within(at + by) {
			return at + by
		}
	}
}

// A run is a subtree of the lanes, and what came of it.
type run struct {
	first, lanes      int
	loss              float64
	weight            float32
	forward, backward time.Duration
}

// cut makes aligned runs of some lanes: as few as keep the workers equally busy.
func (e *Engine) cut(first, end, examples int) (runs []run) {
	n := 1 << bits.Len(uint(max(len(e.workers)-1, (examples-1)/e.examples)))
	if n%len(e.workers) != 0 {
		n *= 2
	}
	longest := max(1, (end-first)/n)
	for first < end {
		lanes := 1 << min(bits.TrailingZeros(uint(first)), bits.Len(uint(min(longest, end-first)))-1)
		runs, first = append(runs, run{first: first, lanes: lanes}), first+lanes
	}
	return runs
}

// Flush waits for the calls that outlast a step, and drops what they pulled early.
func (e *Engine) Flush(ctx context.Context) error {
	if e.mirror != nil {
		e.mirror.forget()
	}
	return e.client.Flush(ctx)
}

// treeWeight adds each lane's weights in order, and the lanes along the tree.
func treeWeight(weights []float32, lanes []int32) (sum float32) {
	if half := len(lanes) / 2; len(lanes) > 2 {
		return treeWeight(weights, lanes[:half+1]) + treeWeight(weights, lanes[half:])
	}
	for _, w := range weights[lanes[0]:lanes[1]] {
		sum += w
	}
	return sum
}

// Score fills dst with the last layer's output for each example. Ids that
// training has not seen read as zeros.
func (e *Engine) Score(ctx context.Context, dst []float32, b *feature.Batch) error {
	const fewest = 64 // examples that are worth a thread
	size := min(e.examples, max(fewest, (b.N+len(e.workers)-1)/len(e.workers)))
	if e.mirror != nil {
		e.mirror.begin(ctx, 0, false)
	}
	return e.each(ctx, (b.N+size-1)/size, false, func(w *worker, run int) error {
		scores, err := w.pass.Score(w.store, b, run*size, min((run+1)*size, b.N))
		copy(dst[run*size*(len(dst)/b.N):], scores)
		return err
	})
}

// each does the runs on whichever workers are free, and returns the error of
// the first that failed.
func (e *Engine) each(ctx context.Context, runs int, training bool, do func(w *worker, run int) error) error {
	errs, n := make([]error, runs), min(runs, len(e.workers))
	var next atomic.Int64
	parallel.For(n, n, func(i int) {
		w := e.workers[i]
		w.ctx, w.training = ctx, training
		for run := int(next.Add(1)) - 1; run < runs; run = int(next.Add(1)) - 1 {
			errs[run] = do(w, run)
		}
	})
	return cmp.Or(errs...)
}
