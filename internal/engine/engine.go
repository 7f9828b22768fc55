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
	workers  []*worker
	examples int // the most that a worker takes at once, where lanes allow
}

// New returns an engine over parameters that the client already has.
func New(ctx context.Context, g *nn.Graph, c *gradmesh.Client, d Devices) (*Engine, error) {
	params, err := find(ctx, g, c)
	if err != nil {
		return nil, err
	}
	e := &Engine{examples: 1 << 30}
	if d.Cached {
		// Fewer than 512 would pack each weight matrix for too little work.
		e.examples = min(max(512, 1<<20/g.Width), 2048)
	}
	for _, dev := range d.List {
		e.workers = append(e.workers, &worker{pass: g.NewPass(dev), params: params})
	}
	return e, nil
}

// A Step says which step a batch is for.
type Step struct {
	Number    uint64 // from 0
	Lanes     int
	Seed      uint64
	RateScale float64
}

// Train takes one step, and returns the batch's weighted loss and its weight.
// After an error, some parameters may have taken the step and others not.
func (e *Engine) Train(ctx context.Context, b *feature.Batch, s Step) (loss, weight float64, err error) {
	starts := make([]int32, s.Lanes+1)
	for l := range starts {
		starts[l] = int32(l * b.N / s.Lanes)
	}
	// The lanes go out in aligned runs: as few as keep the workers equally busy.
	runs := 1 << bits.Len(uint(max(len(e.workers)-1, (b.N-1)/e.examples)))
	if runs%len(e.workers) != 0 {
		runs *= 2
	}
	runs = min(runs, s.Lanes)
	length, noise := s.Lanes/runs, kernel.Mix64(kernel.Mix64(s.Seed)+s.Number)
	losses := make([]float64, runs)
	err = e.each(ctx, runs, true, func(w *worker, run int) (err error) {
		lanes := starts[run*length:][:length+1]
		w.partial = gradmesh.Partial{
			Step: s.Number, FirstLane: run * length, Lanes: length, Weight: treeWeight(b.Weights, lanes), RateScale: s.RateScale,
		}
		losses[run], err = w.pass.Train(w, b, lanes, noise)
		return err
	})
	if errors.Is(err, nn.ErrLoss) {
		err = fmt.Errorf("step %d: %w", s.Number, err)
	}
	for _, l := range losses {
		loss += l
	}
	return loss, float64(treeWeight(b.Weights, starts)), err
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
	return e.each(ctx, (b.N+size-1)/size, false, func(w *worker, run int) error {
		scores, err := w.pass.Score(w, b, run*size, min((run+1)*size, b.N))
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
