package train

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/metric"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/scorer"
)

// A run is a job in training, as the parent steers it.
type run struct {
	job     *job.Job
	set     *feed.Set
	crew    *crew
	client  *gradmesh.Client
	scorer  *scorer.Scorer
	console *monitor.Console
	staging string

	at           scorer.Position
	epochRecords int64 // an estimate while epochSteps is zero
	epochSteps   int64 // only sets when to validate; whole groups make it vary
	validated    tally // the crew's total at the last validation
	plateau      plateau
	summary      monitor.Summary
}

// errEnough ends training early.
var errEnough = errors.New("validation has stopped improving")

// fit trains a resolved job, and leaves the best model in staging.
func fit(outer context.Context, j *job.Job, graph *nn.Graph, set *feed.Set, o Options, staging string) (*monitor.Summary, error) {
	began := time.Now()
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	site := &site{Options: o, cancel: cancel}
	r := &run{job: j, set: set, console: o.Console, staging: staging, epochRecords: set.TrainRecords, plateau: newPlateau(j.Training)}
	err := site.start(ctx, j, graph, set)
	if err == nil {
		o.Console.Started(&j.Training, o.Workers, site.target())
		r.crew, r.client, r.scorer = site.crew, site.rigs[0].client, scorer.New(site.rigs[0].engine, set.Encoder)
		err = r.train(ctx)
	}
	if err != nil {
		site.fail(explain(err))
		<-ctx.Done()
		site.abandon()
		return nil, cmp.Or(outer.Err(), site.name(context.Cause(ctx)))
	}
	s := &r.summary
	s.Out, s.Spec = o.Out, set.Encoder.Spec()
	s.Skipped, s.Cut = r.crew.flaws(set)
	s.Steps, s.Examples, s.Elapsed = r.at.Step, r.at.Examples, time.Since(began)-s.Saving
	if s.Status, err = site.finish(outer); err != nil {
		o.Console.Warn("after the model was saved: " + err.Error())
	}
	return s, nil
}

// explain says what a user can do about an error.
func explain(err error) error {
	switch {
	case errors.Is(err, gradmesh.ErrNonFinite) || errors.Is(err, nn.ErrLoss) || errors.Is(err, scorer.ErrOverflow):
		return fmt.Errorf("training diverged, and no model was saved: %w; a lower --lr may help", err)
	case errors.Is(err, gradmesh.ErrLimit):
		return fmt.Errorf("%w; the model needs more memory, a higher --max-memory, or tables that are bounded by rows", err)
	}
	return err
}

func (r *run) train(ctx context.Context) (err error) {
	t := &r.job.Training
	if !r.set.Estimated {
		r.epochSteps = r.set.Steps(*t.Batch)
	}
	for epoch := 0; epoch < *t.Epochs && err == nil; epoch++ {
		r.at.Epoch = epoch
		err = r.epoch(ctx)
	}
	if r.summary.StoppedEarly = errors.Is(err, errEnough); r.summary.StoppedEarly {
		return nil
	} else if err == nil && r.set.ValidRecords == 0 {
		return r.save(ctx, nil)
	}
	return err
}

// epoch has the crew run from one validation to the next.
func (r *run) epoch(ctx context.Context) error {
	start := r.crew.total()
	var steps, records int64
	progress := func() {
		now := r.crew.total()
		steps, records = now.Steps-start.Steps, now.Examples-start.Examples
		if r.at.Step, r.at.Examples = uint64(now.Steps), now.Examples; now.Steps > r.validated.Steps {
			r.console.Stepped(r.progress(records))
		}
	}
	for over := false; !over; {
		var err error
		o := order{Epoch: r.at.Epoch, From: steps, To: steps + r.stretch(steps), Step: r.at.Step, RateScale: r.plateau.rateScale}
		if over, err = r.crew.run(ctx, o, progress); err != nil {
			return err
		}
		if over {
			r.epochSteps, r.epochRecords = steps, records
		}
		if err := r.validate(ctx, records); err != nil {
			return err
		}
	}
	return nil
}

// stretch returns how many steps to take, after so many of the epoch, before
// validating. A validation needs an exchange, so it waits until one is due.
func (r *run) stretch(steps int64) int64 {
	n := nextValidation(steps, r.epochSteps) - steps
	if every := r.job.Training.ValidateEvery; every != nil {
		n = int64(*every) - int64(r.at.Step)%int64(*every)
	}
	round := r.crew.round()
	return (min(n, job.WholeEpoch) + round - 1) / round * round
}

func (r *run) progress(records int64) monitor.Progress {
	now := r.crew.total()
	return monitor.Progress{
		Epoch: r.at.Epoch, Epochs: *r.job.Training.Epochs, Records: records, EpochRecords: max(records, r.epochRecords),
		Step: r.at.Step, Examples: r.at.Examples, Loss: (now.Loss - r.validated.Loss) / (now.Weight - r.validated.Weight),
	}
}

// validate reports on the model, and keeps it if it is the best so far.
func (r *run) validate(ctx context.Context, records int64) error {
	if uint64(r.validated.Steps) != r.at.Step {
		v := monitor.Validation{Progress: r.progress(records)}
		r.validated = r.crew.total()
		if r.set.ValidRecords > 0 {
			began := time.Now()
			report, err := r.scorer.Evaluate(ctx, r.set.Valid(ctx, scorer.Batch))
			if r.summary.Validating += time.Since(began); err != nil {
				return fmt.Errorf("validation after step %d: %w", r.at.Step-1, err)
			}
			if report.LogLoss == nil && report.RMSE == nil {
				return errors.New("every validation row has weight 0")
			}
			if report.Groups > 0 && report.GroupAUC == nil && !r.plateau.seen {
				r.console.Warn("no group of the validation rows has two different labels, so there are no metrics within groups")
			}
			v.Report, v.Best = &report, r.plateau.observe(report.Loss())
		}
		v.RateScale = r.plateau.rateScale
		if r.console.Validated(v); v.Best {
			return r.save(ctx, v.Report)
		}
	}
	// However flat the curve, every record gets its turn once.
	if r.plateau.exhausted() && (r.at.Epoch > 0 || r.epochSteps > 0 && records == r.epochRecords) {
		return errEnough
	}
	return nil
}

func (r *run) save(ctx context.Context, valid *metric.Report) error {
	defer func(began time.Time) { r.summary.Saving += time.Since(began) }(time.Now())
	meta, err := json.Marshal(scorer.Meta{Job: r.job, Encoder: r.set.Encoder, Position: r.at, Valid: valid})
	if err != nil {
		return err
	}
	info, err := r.client.Save(ctx, r.staging, meta)
	r.summary.Digest, r.summary.KeptStep, r.summary.Valid = info.Digest, r.at.Step, valid
	return err
}
