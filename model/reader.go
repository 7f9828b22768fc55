package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feed"
)

// ReadOptions are a Reader's settings. The zero value is ready to use.
type ReadOptions struct {
	// SkipBadRows is how many bad rows get the prediction NaN before one is an error.
	SkipBadRows int
}

// A Reader predicts the rows of data files, in order. It is safe for concurrent use.
type Reader struct {
	width int
	stop  context.CancelFunc // the stream

	mu        sync.Mutex
	stream    *feed.Stream
	predictor *predictor
	ready     []float32 // what is left of the last batch
	err       error
}

// Read opens files, folders or globs, as `gradmesh predict` does. ctx is for the opening only.
func (m *Model) Read(ctx context.Context, paths []string, o ReadOptions) (*Reader, error) {
	if len(paths) == 0 || o.SkipBadRows < 0 {
		return nil, fmt.Errorf("read: %w: %d paths and %d bad rows to skip; want 1 or more, and 0 or more",
			gradmesh.ErrInvalid, len(paths), o.SkipBadRows)
	}
	p, err := m.predictor(ctx)
	if err != nil {
		return nil, fmt.Errorf("read: %w", err)
	}
	reading, stop := context.WithCancel(context.Background())
	stream, err := m.saved.Read(reading, paths, feed.ReadOptions{SkipBadRows: o.SkipBadRows})
	if err != nil {
		stop()
		return nil, fmt.Errorf("read: %w", err)
	}
	return &Reader{width: m.Width(), stop: stop, stream: stream, predictor: p}, nil
}

// Predict writes Model.Width numbers for as many of the next rows as dst has room
// for, and returns how many rows that was. It is fewer only with an error, which is
// io.EOF at the end. Once the reading has failed or been cancelled, the error stays.
func (r *Reader) Predict(ctx context.Context, dst []float32) (rows int, err error) {
	if len(dst) < r.width {
		return 0, fmt.Errorf("predict: %w: %d values have no room for a row of %d", gradmesh.ErrShape, len(dst), r.width)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := ctx.Err(); err != nil && r.err == nil {
		r.err = fmt.Errorf("predict: %w", err)
	}
	defer context.AfterFunc(ctx, r.stop)()
	filled, room := 0, len(dst)-len(dst)%r.width
	for filled < room && r.err == nil {
		if len(r.ready) == 0 {
			r.err = r.next(ctx)
		}
		n := copy(dst[filled:room], r.ready)
		filled, r.ready = filled+n, r.ready[n:]
	}
	return filled / r.width, r.err
}

func (r *Reader) next(ctx context.Context) error {
	b, err := r.stream.Next()
	if err = cmp.Or(ctx.Err(), err); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err == nil {
		r.ready, err = r.predictor.Predict(ctx, b)
	}
	if err != nil {
		r.ready = nil
		return fmt.Errorf("predict: %w", err)
	}
	for i := range r.ready {
		if r.stream.Bad()[i/r.width] {
			r.ready[i] = float32(math.NaN())
		}
	}
	return nil
}

// Close stops the reading. Later predictions fail.
func (r *Reader) Close() error {
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Close()
	r.err = fmt.Errorf("predict: %w", gradmesh.ErrClosed)
	return nil
}
