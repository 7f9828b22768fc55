// Package nn turns a list of named layers into a model that runs forward and
// backward on a device. It computes gradients and leaves it to its caller
// where parameters live and how they change.
package nn

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A Layer is one entry of a job file's list of layers. Which keys apply
// depends on the type.
type Layer struct {
	Name       string   `json:"name"                 yaml:"name"`
	Type       string   `json:"type"                 yaml:"type"`
	Inputs     []string `json:"inputs,omitempty"     yaml:"inputs,omitempty,flow"`
	Columns    []string `json:"columns,omitempty"    yaml:"columns,omitempty,flow"`
	Dim        int      `json:"dim,omitempty"        yaml:"dim,omitempty"`
	Width      int      `json:"width,omitempty"      yaml:"width,omitempty"`
	Units      int      `json:"units,omitempty"      yaml:"units,omitempty"`
	Rows       uint64   `json:"rows,omitempty"       yaml:"rows,omitempty"`
	Pool       string   `json:"pool,omitempty"       yaml:"pool,omitempty"`
	Scale      *float64 `json:"scale,omitempty"      yaml:"scale,omitempty"`
	Activation string   `json:"activation,omitempty" yaml:"activation,omitempty"`
	Bias       *bool    `json:"bias,omitempty"       yaml:"bias,omitempty"`
	Rate       float64  `json:"rate,omitempty"       yaml:"rate,omitempty"`
	Reverse    bool     `json:"reverse,omitempty"    yaml:"reverse,omitempty"`
	Device     string   `json:"device,omitempty"     yaml:"device,omitempty"`
	Share      string   `json:"share,omitempty"      yaml:"share,omitempty"`
}

// A layerType says what a type of layer takes, and builds it.
type layerType struct {
	keys                 string // besides name, type, inputs and device
	minInputs, maxInputs int
	build                func(b *builder, l *Layer, in []shape) (shape, forward, error)
}

// Limits, far above any real model.
const (
	maxLayers = 1 << 10
	maxWidth  = 1 << 24 // numbers an example in one layer's output
	maxValues = 1 << 31 // of a parameter that is not a table
)

var layerTypes = map[string]layerType{
	"embedding":  {"columns dim rows pool scale share", 0, 0, buildEmbedding},
	"numeric":    {"columns dim scale share", 0, 0, buildNumeric},
	"vector":     {"columns width", 0, 0, buildVector},
	"dense":      {"units activation bias share", 1, 1, buildDense},
	"bias":       {"share", 1, 1, buildBias},
	"cross":      {"share", 2, 2, buildCross},
	"layer_norm": {"share", 1, 1, buildLayerNorm},
	"activation": {"activation", 1, 1, buildActivation},
	"dropout":    {"rate", 1, 1, buildDropout},
	"concat":     {"", 1, maxLayers, buildConcat},
	"add":        {"", 2, maxLayers, buildAdd},
	"multiply":   {"", 2, maxLayers, buildMultiply},
	"dot":        {"", 2, 2, buildDot},
	"pool":       {"pool", 1, 1, buildPool},
	"fm":         {"pool", 1, 1, buildFM},
	"recurrent":  {"units activation reverse pool share", 1, 1, buildRecurrent},
	"gru":        {"units reverse pool share", 1, 1, buildGRU},
	"attention":  {"scale share", 1, 2, buildAttention},
	"pair":       {"", 2, 2, buildPair},
	"two_tower":  {"scale", 2, 2, buildTwoTower},
}

// check refuses keys and numbers of inputs that the type does not take.
func (t layerType) check(l *Layer) error {
	allowed := strings.Fields("name type inputs device " + t.keys)
	for field, v := range reflect.ValueOf(l).Elem().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if !v.IsZero() && !slices.Contains(allowed, key) {
			return fmt.Errorf("a layer of type %s has no key %q; it has %s", l.Type, key, strings.Join(allowed, ", "))
		}
	}
	if n := len(l.Inputs); n < t.minInputs || n > t.maxInputs {
		want := fmt.Sprint(t.minInputs)
		if t.maxInputs == maxLayers {
			want += " or more"
		} else if t.maxInputs > t.minInputs {
			want += fmt.Sprint(" or ", t.maxInputs)
		}
		return fmt.Errorf("a layer of type %s takes %s inputs, not %d", l.Type, want, n)
	}
	return nil
}

// A LayerError is a fault in the layer at the given place in the list.
type LayerError struct {
	Index int
	Name  string
	Err   error
}

func (e *LayerError) Error() string { return fmt.Sprintf("layer %q: %v", e.Name, e.Err) }
func (e *LayerError) Unwrap() error { return e.Err }

// size checks a key that counts numbers.
func size(key string, n int) error {
	if n < 1 || n > maxWidth {
		return fmt.Errorf("%s must be from 1 to %d, not %d", key, maxWidth, n)
	}
	return nil
}
