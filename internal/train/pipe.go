package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/child"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
)

// A parent writes JSON to a child worker: a briefing, and then orders. The child
// writes messages. Both are one program, so the form is free to change.
type briefing struct {
	post
	Job   *job.Job
	Data  feed.Loan
	Files int // inherited, for the loan
}

// A message is a report, or else a child's last words.
type message struct {
	report
	Failure *failure `json:",omitempty"`
}

// A failure is an error that has crossed the pipe.
type failure struct {
	Text        string
	Unavailable bool
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Is(kind error) bool { return f.Unavailable && kind == gradmesh.ErrUnavailable }

// farewell is how long a child whose input has ended may take to close its
// client. It takes longer only if the servers are gone too.
const farewell = 2 * time.Second

// Work is the whole life of a child worker. It returns soon after in ends, with
// no error if that was between orders.
func Work(ctx context.Context, in io.Reader, out io.Writer) error {
	var b briefing
	decoder := json.NewDecoder(in)
	if err := decoder.Decode(&b); err != nil || b.Job == nil || b.Data.Encoder == nil || b.Timeout <= 0 {
		return errors.New("the input is not from gradmesh train, which starts its workers itself")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	orders, ended := make(chan order, 1), make(chan error, 1)
	go func() {
		for o := new(order); decoder.Decode(o) == nil; {
			orders <- *o
		}
		close(orders)
		cancel()
	}()
	// If nobody listens any more, the input has ended too.
	encoder := json.NewEncoder(out)
	w := &worker{post: b.post, training: &b.Job.Training, listen: func(r report) { _ = encoder.Encode(message{report: r}) }}
	go w.pulse(ctx)
	go func() {
		err := w.borrow(ctx, &b)
		if err != nil {
			ended <- err
		} else if err = w.serve(ctx, orders); err != nil {
			_ = w.devices.Close() // for the end of the trace
			ended <- err
		} else {
			ended <- w.close()
		}
	}()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		select {
		case err = <-ended:
		case <-time.After(farewell):
			err = ctx.Err()
		}
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("it was told to stop")
	}
	if err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		_ = encoder.Encode(message{Failure: &failure{explain(err).Error(), errors.Is(err, gradmesh.ErrUnavailable)}})
	}
	return err
}

// borrow gives a child what a worker in the parent would share with it.
func (w *worker) borrow(ctx context.Context, b *briefing) error {
	var files []*os.File
	for i := range b.Files {
		files = append(files, os.NewFile(uintptr(3+i), "records"))
	}
	graph, err := nn.Compile(b.Job.Model.Layers, b.Data.Encoder.Spec())
	if err != nil {
		return err
	}
	if w.set, err = feed.Borrow(b.Data, files, b.Threads); err != nil {
		return err
	}
	w.rig, err = openRig(ctx, b.Job, graph, b.post, true)
	return err
}

// relay is the parent's end of the pipes. It returns when the child has failed or ended.
func relay(p *child.Process, b briefing, orders <-chan order, listen func(report)) error {
	go func() {
		// A write fails if the child has ended, which the reader finds out.
		encoder := json.NewEncoder(p.In)
		_ = encoder.Encode(b)
		for o := range orders {
			_ = encoder.Encode(o)
		}
	}()
	for decoder := json.NewDecoder(p.Out); ; {
		var m message
		if decoder.Decode(&m) != nil {
			return p.Wait()
		} else if m.Failure != nil {
			return fmt.Errorf("%v: %w", p, m.Failure)
		}
		listen(m.report)
	}
}
