package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/engine"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/metric"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/scorer"
)

// A run is a job in training.
type run struct {
	job     *job.Job
	set     *feed.Set
	client  *gradmesh.Client
	engine  *engine.Engine
	scorer  *scorer.Scorer
	console *monitor.Console
	staging string

	at           scorer.Position
	epochRecords int64 // an estimate while epochSteps is zero
	epochSteps   int64
	validatedAt  uint64
	plateau      plateau
	loss, weight float64 // of training, since the last report
	summary      monitor.Summary
}

// errEnough ends training early.
var errEnough = errors.New("validation has stopped improving")

// fit trains a resolved job, and leaves the best model in staging.
func fit(ctx context.Context, j *job.Job, graph *nn.Graph, set *feed.Set, o Options, staging string) (*monitor.Summary, error) {
	t, began := j.Training, time.Now()
	devices, err := OpenDevices(o.Device, o.Threads, *t.Lanes)
	if err != nil {
		return nil, err
	}
	defer devices.Close()
	r := &run{job: j, set: set, console: o.Console, staging: staging, epochRecords: set.TrainRecords, plateau: newPlateau(t)}
	if r.client, err = gradmesh.Open(ctx, "", gradmesh.Options{Lanes: *t.Lanes, Seed: t.Seed, Threads: o.Threads}); err != nil {
		return nil, err
	}
	defer r.client.Close()
	if err := engine.Declare(ctx, r.client, j, graph); err != nil {
		return nil, err
	}
	if r.engine, err = engine.New(ctx, graph, r.client, devices); err != nil {
		return nil, err
	}
	r.scorer = scorer.New(r.engine, set.Encoder)
	if !set.Estimated {
		r.epochSteps = (set.TrainRecords + int64(*t.Batch) - 1) / int64(*t.Batch)
	}
	for epoch := 0; epoch < *t.Epochs && err == nil; epoch++ {
		r.at.Epoch = epoch
		err = r.epoch(ctx)
	}
	s := &r.summary
	if s.StoppedEarly = errors.Is(err, errEnough); err == nil && set.ValidRecords == 0 {
		err = r.save(ctx, nil)
	}
	if errors.Is(err, gradmesh.ErrNonFinite) || errors.Is(err, nn.ErrLoss) || errors.Is(err, scorer.ErrOverflow) {
		return nil, fmt.Errorf("training diverged, and no model was saved: %w; a lower --lr may help", err)
	} else if err != nil && !s.StoppedEarly {
		return nil, err
	}
	s.Out, s.Spec, s.Skipped = o.Out, set.Encoder.Spec(), set.Skipped()
	s.Steps, s.Examples, s.Elapsed = r.at.Step, r.at.Examples, time.Since(began)
	return s, nil
}

func (r *run) epoch(ctx context.Context) error {
	t := r.job.Training
	stream := r.set.Train(ctx, r.at.Epoch, *t.Batch)
	defer stream.Close()
	var steps, records int64
	for {
		b, err := stream.Next()
		if errors.Is(err, io.EOF) {
			r.epochSteps, r.epochRecords = steps, records
			return r.validate(ctx, records)
		} else if err != nil {
			return err
		}
		scorer.Standardize(b, r.set.Encoder)
		loss, weight, err := r.engine.Train(ctx, b, engine.Step{
			Number: r.at.Step, Lanes: *t.Lanes, Seed: t.Seed, RateScale: r.plateau.rateScale,
		})
		if err != nil {
			return err
		}
		steps, records = steps+1, records+int64(b.N)
		r.at.Step, r.at.Examples = r.at.Step+1, r.at.Examples+int64(b.N)
		r.loss, r.weight = r.loss+loss, r.weight+weight
		r.console.Stepped(r.progress(records))
		due := validationDue(steps, r.epochSteps)
		if t.ValidateEvery != nil {
			due = r.at.Step%uint64(*t.ValidateEvery) == 0
		}
		if due {
			if err := r.validate(ctx, records); err != nil {
				return err
			}
		}
	}
}

func (r *run) progress(records int64) monitor.Progress {
	return monitor.Progress{
		Epoch: r.at.Epoch, Epochs: *r.job.Training.Epochs, Records: records, EpochRecords: max(records, r.epochRecords),
		Step: r.at.Step, Examples: r.at.Examples, Loss: r.loss / r.weight,
	}
}

// validate reports on the model, and keeps it if it is the best so far.
func (r *run) validate(ctx context.Context, records int64) error {
	if r.validatedAt != r.at.Step {
		v := monitor.Validation{Progress: r.progress(records)}
		r.validatedAt, r.loss, r.weight = r.at.Step, 0, 0
		if r.set.ValidRecords > 0 {
			report, err := r.scorer.Evaluate(ctx, r.set.Valid(ctx, scorer.Batch))
			if err != nil {
				return fmt.Errorf("validation after step %d: %w", r.at.Step-1, err)
			}
			if report.LogLoss == nil && report.RMSE == nil {
				return errors.New("every validation row has weight 0")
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
	meta, err := json.Marshal(scorer.Meta{Job: r.job, Encoder: r.set.Encoder, Position: r.at, Valid: valid})
	if err != nil {
		return err
	}
	info, err := r.client.Save(ctx, r.staging, meta)
	r.summary.Digest, r.summary.KeptStep, r.summary.Valid = info.Digest, r.at.Step, valid
	return err
}
