package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
)

// Declare gives the client the parameters of a resolved job.
func Declare(ctx context.Context, c *gradmesh.Client, j *job.Job, g *nn.Graph) error {
	for _, p := range g.Params {
		s := j.Settings(p)
		var err error
		if p.Role == nn.Embedding && s.Storage != job.Dense {
			_, err = c.Table(ctx, p.Name, gradmesh.TableSpec{
				Dim: p.Cols, Rows: p.Rows, Init: *s.Init, Optimizer: *s.Optimizer, Idle: s.Idle, Reduce: gradmesh.Mean,
			})
		} else {
			_, err = c.Tensor(ctx, p.Name, gradmesh.TensorSpec{
				Shape: []int{int(p.Rows), p.Cols}, Init: *s.Init, Optimizer: *s.Optimizer, Reduce: gradmesh.Mean,
			})
		}
		if errors.Is(err, gradmesh.ErrInvalid) {
			return &job.Error{Err: err}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// A handle is a parameter in the store: one of the two.
type handle struct {
	table  *gradmesh.Table
	tensor *gradmesh.Tensor
}

func find(ctx context.Context, g *nn.Graph, c *gradmesh.Client) ([]handle, error) {
	handles := make([]handle, len(g.Params))
	for i, p := range g.Params {
		h := &handles[i]
		var err error
		if h.table, err = c.FindTable(ctx, p.Name); err != nil {
			h.tensor, err = c.FindTensor(ctx, p.Name)
		}
		if err != nil {
			return nil, err
		}
		if h.table != nil && (!p.ByRow() || h.table.Dim() != p.Cols) ||
			h.tensor != nil && !slices.Equal(h.tensor.Shape(), []int{int(p.Rows), p.Cols}) {
			return nil, fmt.Errorf("parameter %q: %w: it does not fit the model's layers", p.Name, gradmesh.ErrShape)
		}
	}
	return handles, nil
}

// A worker is one device's pass, and the nn.Store that it sees.
type worker struct {
	pass   *nn.Pass
	params []handle

	ctx      context.Context
	training bool
	partial  gradmesh.Partial
	// All the rows of a tensor that the pass takes by id.
	whole, wholeCounts []float32
}

// Pull implements nn.Store.
func (w *worker) Pull(p *nn.Param, dst []float32, ids []uint64) error {
	h := w.params[p.Index]
	switch {
	case h.table != nil && w.training:
		return h.table.Pull(w.ctx, dst, ids)
	case h.table != nil:
		return h.table.Lookup(w.ctx, dst, ids)
	case !p.ByRow():
		return h.tensor.Pull(w.ctx, dst)
	}
	w.whole = zeros(w.whole, int(p.Rows)*p.Cols)
	err := h.tensor.Pull(w.ctx, w.whole)
	for i, id := range ids {
		copy(dst[i*p.Cols:][:p.Cols], w.whole[int(id)*p.Cols:])
	}
	return err
}

// Push implements nn.Store.
func (w *worker) Push(p *nn.Param, grads []float32, ids []uint64, counts []float32) error {
	h := w.params[p.Index]
	switch {
	case h.table != nil:
		return h.table.PushPartial(w.ctx, w.partial, ids, grads, counts)
	case !p.ByRow():
		return h.tensor.PushPartial(w.ctx, w.partial, grads, nil)
	}
	w.whole, w.wholeCounts = zeros(w.whole, int(p.Rows)*p.Cols), zeros(w.wholeCounts, int(p.Rows))
	for i, id := range ids {
		copy(w.whole[int(id)*p.Cols:][:p.Cols], grads[i*p.Cols:])
		w.wholeCounts[id] = counts[i]
	}
	return h.tensor.PushPartial(w.ctx, w.partial, w.whole, w.wholeCounts)
}

func zeros(s []float32, n int) []float32 { return append(s[:0], make([]float32, n)...) }
