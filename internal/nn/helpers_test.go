package nn

import (
	"cmp"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/pipeline"
	"github.com/gradmesh/gradmesh/internal/trace"
)

// NewPass returns the only pass of an unplaced run.
func (g *Graph) NewPass(dev device.Device) *Pass {
	return g.Program(Placement{}, false).NewRun(dev).passes[0]
}

// plain is a Store that needs no warning of a pull.
type plain interface {
	Pull(p *Param, dst []float32, ids []uint64) error
	Push(p *Param, grads []float32, ids []uint64, counts []float32) error
}

type unwarned struct{ plain }

func (unwarned) Expect(*Param, []uint64) {}

func (r *Run) Score(s plain, b *feature.Batch, first, end int) ([]float32, error) {
	r.BeginScoring(unwarned{s}, b, first, end)
	err := r.once(r.Scoring)
	return r.Scores(), err
}

func (r *Run) Train(s plain, b *feature.Batch, lanes []int32, noise uint64) (float64, error) {
	r.BeginTraining(unwarned{s}, b, lanes, noise)
	failure := r.once(r.Training)
	loss, err := r.Loss()
	return loss, cmp.Or(failure, err)
}

func (r *Run) once(plan *pipeline.Plan) error {
	work := &single{run: r}
	pipeline.New(make([]*trace.Track, len(r.passes)), 1).Run(plan, work)
	return work.err
}

// single is the work of one run.
type single struct {
	run   *Run
	ended bool
	err   error
}

func (s *single) Begin(int) bool       { return !s.ended }
func (s *single) Do(_, task int) error { return s.run.Do(task) }
func (s *single) End(_ int, err error) { s.ended, s.err = true, err }
func (s *single) Describe(int) any     { return nil }
