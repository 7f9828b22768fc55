package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/optim"
)

// New returns the job that a command line starts from.
func New() *Job {
	return &Job{
		Tables:  Parameter{Optimizer: &optim.Config{Rule: optim.Adagrad, LR: new(0.1), L2PerOccurrence: 0.01}},
		Tensors: Parameter{Optimizer: new(optim.New(optim.Adam, 0.001))},
	}
}

// Facts are what defaults may know of the data. They never describe the files,
// so the same records give the same job however they are stored.
type Facts struct {
	Spec       feature.Spec
	Records    int64   // for training; 0 if there are too many to count before starting
	Validating bool    // there are validation records
	LogOdds    float64 // of a binary task's positive class
	BagSize    float64 // the mean number of ids that an example has in its bags
}

// Resolve writes out every default, so that the job gives the same model
// whatever the defaults later become, and returns its graph.
func (j *Job) Resolve(f Facts) (*nn.Graph, error) {
	j.Features = Features{Spec: f.Spec}
	if j.Parameters == nil {
		j.Parameters = map[string]*Parameter{}
	}
	if err := j.resolveTraining(f); err != nil {
		return nil, err
	}
	if j.Model.Layers == nil {
		if err := j.expandPreset(f); err != nil {
			return nil, j.fault("model.preset", err)
		}
	}
	graph, err := nn.Compile(j.Model.Layers, f.Spec)
	if err != nil {
		return nil, j.layerFault(err)
	}
	if err := j.checkNames(graph.Params); err != nil {
		return nil, err
	}
	j.applyRates(graph)
	for _, p := range graph.Params {
		s := j.Settings(p)
		if s.Init == nil {
			j.parameter(p.Name).Init = defaultInit(p)
		}
		switch own := j.Parameters[p.Name]; {
		case p.Role != nn.Embedding && own != nil && (own.Idle != "" || own.Storage != ""):
			err = errors.New("idle and storage are for tables")
		case s.Storage == Dense && p.Rows == 0:
			err = errors.New("dense storage needs a bounded table: give its embedding layer rows")
		case s.Storage == Dense && s.Idle == gradmesh.Skip:
			err = errors.New("dense storage updates every row, so it cannot skip idle ones")
		}
		if err != nil {
			return nil, j.fault("parameters."+p.Name, err)
		}
	}
	return graph, j.checkParameters()
}

func (j *Job) resolveTraining(f Facts) error {
	t := &j.Training
	batch := 256
	switch {
	case f.Records == 0 || f.Records > 1<<20 && f.Records <= 1<<25:
		batch = 1024
	case f.Records > 1<<25:
		batch = 4096
	case f.Records < 1<<13:
		batch = 64
	}
	if t.Lanes != nil {
		batch = max(batch, *t.Lanes)
	}
	t.Batch = cmp.Or(t.Batch, &batch)
	const examplesPerLane = 128
	t.Lanes = cmp.Or(t.Lanes, new(min(maxLanes, 1<<bits.Len(uint(*t.Batch/examplesPerLane/2)))))
	if *t.Lanes > *t.Batch {
		return j.fault("training.lanes", fmt.Errorf("%d lanes are more than a batch's %d examples", *t.Lanes, *t.Batch))
	}
	// With validation to end the run, epochs is only a ceiling. Without, few
	// are safest: embeddings overfit once they have seen their records.
	epochs, steps := 1, 500
	if f.Validating {
		epochs, steps = 30, 5000
	}
	if f.Records > 0 {
		epochs = max(epochs, min(200, int(int64(steps)*int64(*t.Batch)/f.Records)))
	}
	t.Epochs = cmp.Or(t.Epochs, &epochs)
	if f.Validating {
		t.CutAfter, t.CutFactor, t.StopAfter = cmp.Or(t.CutAfter, new(3)), cmp.Or(t.CutFactor, new(0.5)), cmp.Or(t.StopAfter, new(12))
	}
	j.Data.Shuffle = cmp.Or(j.Data.Shuffle, new(true))
	return nil
}

// parameter returns the job's entry for a parameter, adding it if need be.
func (j *Job) parameter(name string) *Parameter {
	if j.Parameters[name] == nil {
		j.Parameters[name] = new(Parameter)
	}
	return j.Parameters[name]
}

func (j *Job) parameterNames() []string { return slices.Sorted(maps.Keys(j.Parameters)) }

// applyRates moves LR into every optimizer, and L2 into those of the tables
// or, in a model without any, of the tensors.
func (j *Job) applyRates(g *nn.Graph) {
	hasTables := slices.ContainsFunc(g.Params, func(p *nn.Param) bool { return p.Role == nn.Embedding })
	for _, p := range g.Params {
		o := j.Settings(p).Optimizer
		if o.Frozen {
			continue
		}
		o.LR = cmp.Or(j.LR, o.LR)
		if j.L2 != nil && p.Role == nn.Embedding {
			o.L2PerOccurrence = *j.L2
		} else if j.L2 != nil && !hasTables {
			o.L2 = *j.L2
		}
	}
	j.LR, j.L2 = nil, nil
}

// defaultInit follows PyTorch, except that embeddings start small.
func defaultInit(p *nn.Param) *gradmesh.Init {
	switch {
	case p.Role == nn.Gain:
		return &gradmesh.Init{Kind: gradmesh.Constant, Value: 1}
	case p.Role == nn.Weight:
		// Rounded, for the sake of whoever reads the resolved job.
		bound := math.Round(1e4/math.Sqrt(float64(p.FanIn))) / 1e4
		return &gradmesh.Init{Kind: gradmesh.Uniform, Low: -bound, High: bound}
	case p.ByRow() && p.Cols > 1:
		return &gradmesh.Init{Kind: gradmesh.Normal, Std: 0.01}
	}
	return &gradmesh.Init{Kind: gradmesh.Zeros}
}

func (j *Job) checkParameters() error {
	if j.Tensors.Idle != "" || j.Tensors.Storage != "" {
		return j.fault("tensors", errors.New("idle and storage are for tables"))
	}
	err := cmp.Or(j.fault("tables", j.Tables.check()), j.fault("tensors", j.Tensors.check()))
	for _, name := range j.parameterNames() {
		err = cmp.Or(err, j.fault("parameters."+name, j.parameter(name).check()))
	}
	return err
}

func (p *Parameter) check() error {
	if p.Storage != "" && p.Storage != Sparse && p.Storage != Dense {
		return fmt.Errorf("storage must be sparse or dense, not %q", p.Storage)
	}
	if p.Idle != "" && p.Idle != gradmesh.Replay && p.Idle != gradmesh.Skip {
		return fmt.Errorf("idle must be replay or skip, not %q", p.Idle)
	}
	if p.Init != nil {
		if err := p.Init.Check(); err != nil {
			return err
		}
	}
	if p.Optimizer != nil {
		if _, err := p.Optimizer.Resolve(); err != nil {
			return fmt.Errorf("optimizer: %w", err)
		}
	}
	return nil
}
