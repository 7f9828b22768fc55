package job

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/nn"
)

// A recipe says which parts a preset adds up to make its score.
type recipe struct{ linear, pairs, deep, cross bool }

var presets = map[string]recipe{
	"linear": {linear: true},
	"fm":     {linear: true, pairs: true},
	"deepfm": {linear: true, pairs: true, deep: true},
	"dcn":    {deep: true, cross: true},
	"mlp":    {deep: true},
}

const (
	crossLayers = 2
	firstOrder  = "weights" // the table of a preset's linear part
)

func (j *Job) checkPreset() error {
	m := &j.Model
	r, ok := presets[cmp.Or(m.Preset, "deepfm")]
	switch {
	case !ok:
		return j.fault("model.preset", fmt.Errorf("want linear, fm, deepfm, dcn or mlp, not %q", m.Preset))
	case m.Dim != nil && !r.pairs && !r.deep:
		return j.fault("model.dim", fmt.Errorf("the %s preset has no embedding vectors", m.Preset))
	case m.Hidden != nil && !r.deep:
		return j.fault("model.hidden", fmt.Errorf("the %s preset has no hidden layers", m.Preset))
	case m.Hidden != nil && (len(m.Hidden) == 0 || slices.Min(m.Hidden) < 1):
		return j.fault("model.hidden", fmt.Errorf("want one or more positive widths, not %v", m.Hidden))
	}
	return nil
}

// An expansion writes out a preset's layers.
type expansion struct {
	layers       []nn.Layer
	ids, numbers []string // columns that give ids; numeric columns
	vectors      []feature.Column
	oneBag       bool // the ids are one bag, which has no fields to keep apart
	fields       float64
	dim, outputs int
}

func (e *expansion) add(l nn.Layer) string {
	e.layers = append(e.layers, l)
	return l.Name
}

// join applies a layer of several inputs, unless there is only one.
func (e *expansion) join(name, layerType string, inputs []string) string {
	if len(inputs) == 1 {
		return inputs[0]
	}
	return e.add(nn.Layer{Name: name, Type: layerType, Inputs: inputs})
}

func (e *expansion) dense(name, input string, units int, activation string) string {
	return e.add(nn.Layer{Name: name, Type: "dense", Inputs: []string{input}, Units: units, Activation: activation})
}

// PresetFor returns the preset that the job names, or the default for the data.
func (j *Job) PresetFor(spec feature.Spec) string {
	kinds := map[feature.Kind]int{}
	for _, c := range spec.Columns {
		kinds[c.Kind]++
	}
	switch ids := kinds[feature.Categorical] + kinds[feature.ID]; {
	case j.Model.Preset != "":
		return j.Model.Preset
	case kinds[feature.Vector] == len(spec.Columns):
		return "mlp"
	case ids >= 2 && len(spec.Columns) <= 3 && j.Model.Hidden == nil:
		// Users and items: hidden layers would learn them by heart before their pairs are found.
		return "fm"
	}
	return "deepfm"
}

func (j *Job) expandPreset(f Facts) error {
	e := expansion{dim: *cmp.Or(j.Model.Dim, new(16)), outputs: 1, fields: f.BagSize}
	if f.Spec.Task == feature.Multiclass {
		e.outputs = len(f.Spec.Classes)
	}
	for _, c := range f.Spec.Columns {
		switch c.Kind {
		case feature.Vector:
			e.vectors = append(e.vectors, c)
		case feature.Bag:
			e.ids, e.oneBag = append(e.ids, c.Name), len(f.Spec.Columns) == 1
		case feature.Numeric:
			e.numbers = append(e.numbers, c.Name)
			fallthrough
		default:
			e.ids, e.fields = append(e.ids, c.Name), e.fields+1
		}
	}
	preset, hidden := j.PresetFor(f.Spec), j.Model.Hidden
	switch {
	case e.ids == nil && presets[preset].pairs:
		return fmt.Errorf("%s multiplies the vectors of ids, and this data has no ids; use mlp or linear", preset)
	case e.ids == nil && j.Model.Dim != nil:
		return errors.New("dim is the width of embeddings, and this data has no ids")
	case hidden == nil && e.ids == nil:
		hidden = []int{256, 128}
	case hidden == nil:
		hidden = []int{128, 64}
	}
	bias := e.expand(presets[preset], hidden)
	j.Model = Model{Layers: e.layers}
	if presets[preset].linear && e.ids != nil {
		j.firstOrder = firstOrder
	}
	if p := j.parameter(bias); p.Init == nil && j.Tensors.Init == nil {
		p.Init = &gradmesh.Init{Kind: gradmesh.Constant, Value: rounded(f.LogOdds)}
	}
	return nil
}

// expand returns the name of the parameter that shifts the score.
func (e *expansion) expand(r recipe, hidden []int) (bias string) {
	var parts []string
	// The more fields there are, the less each of them, and each pair, can be
	// expected to add to the score.
	pool, share := "", min(1, 8/e.fields)
	if e.oneBag && r.pairs {
		pool = "none"
	}
	if r.linear && e.ids != nil {
		parts = []string{e.add(nn.Layer{
			Name: firstOrder, Type: "embedding", Columns: e.ids, Dim: e.outputs, Pool: "all", Scale: scale(math.Sqrt(share)),
		})}
	}
	var features []string
	if (r.pairs || r.deep) && e.ids != nil {
		features = []string{e.add(nn.Layer{Name: "embeddings", Type: "embedding", Columns: e.ids, Dim: e.dim, Pool: pool, Scale: scale(share)})}
	}
	if r.pairs {
		parts = append(parts, e.pairs(features[0]))
		if !r.deep {
			features = nil
		} else if e.oneBag {
			features[0] = e.add(nn.Layer{Name: "pooled", Type: "pool", Inputs: []string{features[0]}})
		}
	}
	if e.numbers != nil {
		features = append(features, e.add(nn.Layer{Name: "numbers", Type: "numeric", Columns: e.numbers}))
	}
	for _, c := range e.vectors {
		features = append(features, e.add(nn.Layer{Name: c.Name + "_values", Type: "vector", Columns: []string{c.Name}, Width: c.Width}))
	}
	if features == nil {
		e.add(nn.Layer{Name: "score", Type: "bias", Inputs: []string{e.join("sum", "add", parts)}})
		return "score.bias"
	}
	top := e.join("features", "concat", features)
	if r.deep {
		top = e.deep(top, r.cross, hidden)
	}
	e.join("score", "add", append(parts, e.dense("output", top, e.outputs, "")))
	return "output.bias"
}

func scale(by float64) *float64 {
	if by == 1 {
		return nil
	}
	return new(rounded(by))
}

// pairs adds the interactions of the embeddings, with a score for each output.
func (e *expansion) pairs(embeddings string) string {
	l := nn.Layer{Name: "pairs", Type: "fm", Inputs: []string{embeddings}}
	if e.outputs == 1 {
		return e.add(l)
	}
	l.Pool = "none"
	return e.add(nn.Layer{Name: "pair_scores", Type: "dense", Inputs: []string{e.add(l)}, Units: e.outputs, Bias: new(false)})
}

func (e *expansion) deep(features string, cross bool, hidden []int) string {
	top := features
	for i, units := range hidden {
		top = e.dense(fmt.Sprint("hidden", i+1), top, units, "relu")
	}
	if !cross {
		return top
	}
	crossed := features
	for i := range crossLayers {
		crossed = e.add(nn.Layer{Name: fmt.Sprint("cross", i+1), Type: "cross", Inputs: []string{features, crossed}})
	}
	return e.join("both", "concat", []string{crossed, top})
}
