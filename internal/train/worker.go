package train

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/scorer"
	"github.com/gradmesh/gradmesh/internal/trace"
)

// An order has a worker train on the batches [From, To) of an epoch, or as many
// as there are. A worker's orders never go back.
type order struct {
	Epoch     int
	From, To  int64
	Step      uint64 // batch From's number in the whole run
	RateScale float64
	Settle    bool // then see that the servers have all of the worker's steps
	// Level is the least number of exchanges to have made once settled. Under
	// bounded staleness a peer's exchange gets its values only when the slowest
	// has caught up, so a worker that is short of batches makes an empty one.
	Level int64
}

// A tally counts from the start of the run.
type tally struct {
	Steps, Examples int64
	Loss, Weight    float64
}

// A report is where a worker stands. It comes at each beat, and when Done.
type report struct {
	tally
	Rank      int
	Exchanges int64 // its steps, as the servers count them
	Skipped   int   // bad rows
	Cut       int64 // cells that were too long
	Done      bool  // it is ready for an order
	EpochOver bool  // the order that is done went past the last batch
}

// A post is a client's place in a job.
type post struct {
	Target                 string
	Rank, Workers, Threads int
	Device                 string
	Trace                  *trace.File // may be nil
	Timeout                time.Duration
	MaxMemory              int64 // of an embedded store
}

// beat is the time between a worker's reports.
func (p post) beat() time.Duration { return min(100*time.Millisecond, p.Timeout/4) }

// A rig is a client with an engine over it.
type rig struct {
	client  *gradmesh.Client
	devices engine.Devices
	engine  *engine.Engine
}

// openRig connects to the parameters. It declares them, which does nothing
// once the parent has. A rig that is not for training sees what the servers have.
func openRig(ctx context.Context, j *job.Job, graph *nn.Graph, p post, training bool) (r rig, err error) {
	t := &j.Training
	o := gradmesh.Options{Lanes: *t.Lanes, Seed: t.Seed, Threads: p.Threads, Timeout: p.Timeout, MaxMemory: p.MaxMemory}
	if training {
		o.Workers, o.Rank, o.Consistency, o.MaxAge, o.Average = p.Workers, p.Rank, t.Consistency, t.MaxAge, t.Send == job.Values
		if t.Round() > 1 {
			o.ExchangeEvery = gradmesh.OnRequest // so that the parent can count them
		}
	} else {
		p.Trace = nil
	}
	if r.client, err = gradmesh.Open(ctx, p.Target, o); err != nil {
		return r, err
	}
	first, end := r.client.Lanes()
	if r.devices, err = openDevices(j, graph, p, end-first); err == nil {
		err = engine.Declare(ctx, r.client, j, graph)
	}
	newEngine := engine.NewRemote
	if p.Target == "" {
		newEngine = engine.New
	}
	if err == nil {
		r.engine, err = newEngine(ctx, graph, r.client, r.devices)
	}
	if err != nil {
		r.drop()
	}
	return r, err
}

func (r rig) close() error { return errors.Join(r.client.Close(), r.devices.Close()) }

// drop is close after a failure. The client may try for a long time to reach a
// server that is gone, and could only repeat the cause.
func (r rig) drop() {
	go r.client.Close()
	_ = r.devices.Close()
}

// A worker carries out orders, in a process of its own or in its parent's.
type worker struct {
	post
	rig
	training *job.Training
	set      *feed.Set
	stepped  func(rank int) // may be nil

	stream  *feed.Stream
	epoch   int
	next    int64 // the stream's batch
	pending int64 // steps since the last exchange

	mu     sync.Mutex // guards now, and keeps reports in order
	now    report
	listen func(report)
}

// serve returns when the orders end, or at the first error.
func (w *worker) serve(ctx context.Context, orders <-chan order) error {
	defer w.closeStream()
	w.tell(true, false)
	var free time.Time // since when it has waited to be dealt a batch, unless it has settled
	for o := range orders {
		if !free.IsZero() {
			w.client.Record(gradmesh.Work{Data: time.Since(free)})
		}
		err := w.walk(ctx, o)
		over := errors.Is(err, io.EOF)
		if over {
			err = nil
		}
		if err == nil && o.Settle {
			err = w.settle(ctx, o)
		}
		if err != nil {
			return err
		}
		if free = time.Now(); o.Settle {
			free = time.Time{}
		}
		w.tell(true, over)
	}
	return nil
}

func (w *worker) walk(ctx context.Context, o order) error {
	t := w.training
	if w.stream == nil || w.epoch != o.Epoch {
		w.closeStream()
		part := func(n int) (first, end int) { return w.engine.Part(n, *t.Lanes) }
		w.stream, w.epoch, w.next = w.set.TrainFrom(ctx, o.Epoch, 0, *t.Batch, part), o.Epoch, 0
	}
	for o.From < o.To && w.next < o.To {
		asked := time.Now()
		b, err := w.stream.Next()
		if w.client.Record(gradmesh.Work{Data: time.Since(asked)}); err != nil {
			return err
		}
		if w.next++; w.next <= o.From {
			continue // another worker's
		}
		scorer.Standardize(b, w.set.Encoder)
		done, err := w.engine.Train(ctx, b, engine.Step{
			Number: o.Step + uint64(w.next-1-o.From), Lanes: *t.Lanes, Seed: t.Seed, RateScale: o.RateScale, More: w.next < o.To,
		})
		if w.pending++; err == nil && w.pending == t.Round() {
			err = w.exchange(ctx)
		}
		if err != nil {
			return err
		}
		if w.stepped != nil {
			w.stepped(w.Rank)
		}
		w.mu.Lock()
		w.now.add(tally{1, int64(done.Examples), done.Loss, done.Weight})
		w.mu.Unlock()
	}
	return nil
}

func (w *worker) settle(ctx context.Context, o order) (err error) {
	if w.pending == 0 && w.now.Exchanges < o.Level {
		var nothing feature.Batch
		w.set.Encoder.Reset(&nothing)
		_, err = w.engine.Train(ctx, &nothing, engine.Step{Number: o.Step, Lanes: *w.training.Lanes, RateScale: o.RateScale})
		w.pending++
	}
	if err == nil && w.pending > 0 {
		err = w.exchange(ctx)
	}
	if err != nil {
		return err
	}
	return w.engine.Flush(ctx)
}

// exchange ends a round. It must not run with nothing pending: in step with
// others that would be a step of its own, and under bounded staleness it could
// wait for workers that have no batch.
func (w *worker) exchange(ctx context.Context) error {
	w.mu.Lock()
	w.now.Exchanges, w.pending = w.now.Exchanges+1, 0
	w.mu.Unlock()
	if w.training.Round() == 1 {
		return nil // the client exchanges by itself
	}
	return cmp.Or(w.engine.Flush(ctx), w.client.Exchange(ctx))
}

func (w *worker) closeStream() {
	if w.stream != nil {
		w.stream.Close()
	}
}

func (w *worker) tell(done, epochOver bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if done {
		w.now.Skipped, w.now.Cut = w.set.Skipped(), w.set.Cut()
	}
	r := w.now
	r.Rank, r.Done, r.EpochOver = w.Rank, done, epochOver
	w.listen(r)
}

// pulse reports at each beat, until ctx ends.
func (w *worker) pulse(ctx context.Context) {
	beats := time.NewTicker(w.beat())
	defer beats.Stop()
	for {
		select {
		case <-beats.C:
			w.tell(false, false)
		case <-ctx.Done():
			return
		}
	}
}

func (t *tally) add(u tally) {
	*t = tally{t.Steps + u.Steps, t.Examples + u.Examples, t.Loss + u.Loss, t.Weight + u.Weight}
}
