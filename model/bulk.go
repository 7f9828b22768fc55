package model

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"runtime"
	"sync"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/scorer"
)

// PredictInto is Predict for many rows, on all cores and in bounded memory. A
// row is a cell for each of Columns, in that order, and its slice may be used
// again for the next. dst gets Width numbers for each row, and has just that room.
func (m *Model) PredictInto(ctx context.Context, dst []float32, rows iter.Seq[[]string]) error {
	if err := m.predictInto(ctx, dst, rows); err != nil {
		return fmt.Errorf("predict: %w", err)
	}
	return nil
}

// A share is some rows, on their way through a goroutine.
type share struct {
	cells []string
	done  sync.WaitGroup
	err   error
}

func (m *Model) predictInto(ctx context.Context, dst []float32, rows iter.Seq[[]string]) error {
	columns, width := len(m.Columns()), m.Width()
	// The shares take turns, and are looked at in order, so the error is that of the first bad row.
	shares := make([]share, runtime.GOMAXPROCS(0)+1)
	var turn, sent, seen int
	send := func() {
		s, before, out := &shares[turn], sent, dst[sent*width:seen*width]
		s.done.Go(func() { s.err = m.predictCells(ctx, out, s.cells, before) })
		turn, sent = (turn+1)%len(shares), seen
		shares[turn].done.Wait()
		shares[turn].cells = shares[turn].cells[:0]
	}
	var err error
	for row := range rows {
		if len(row) != columns {
			err = fmt.Errorf("%w: row %d has %d cells, not %d", gradmesh.ErrShape, seen+1, len(row), columns)
			break
		} else if (seen+1)*width > len(dst) {
			err = fmt.Errorf("%w: %d values have no room for row %d", gradmesh.ErrShape, len(dst), seen+1)
			break
		}
		shares[turn].cells = append(shares[turn].cells, row...)
		if seen++; seen-sent == scorer.Batch {
			if send(); shares[turn].err != nil {
				break
			}
		}
	}
	if seen > sent && err == nil {
		send()
	}
	var first error
	for i := range shares {
		s := &shares[(turn+i)%len(shares)]
		s.done.Wait()
		first = cmp.Or(first, s.err)
	}
	if err = cmp.Or(first, err); err == nil && seen*width != len(dst) {
		err = fmt.Errorf("%w: got %d values, want %d for %d rows", gradmesh.ErrShape, len(dst), seen*width, seen)
	}
	return err
}

func (m *Model) predictCells(ctx context.Context, dst []float32, cells []string, before int) error {
	p, err := m.predictor(ctx)
	if err != nil {
		return err
	}
	defer m.idle.Put(p)
	if err := m.saved.Encoder.EncodeCells(&p.batch, cells, before); err != nil {
		return err
	}
	numbers, err := p.Predict(ctx, &p.batch)
	copy(dst, numbers)
	return err
}
