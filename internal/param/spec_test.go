package param

import (
	"errors"
	"testing"

	"github.com/gradmesh/gradmesh/optim"
)

func TestSettingsMustSuitTheType(t *testing.T) {
	add, sgd := optim.Config{Rule: optim.Add}, optim.Config{Rule: optim.SGD}
	constant := func(typ Type, x float64) Spec {
		return Spec{Kind: Tensor, Type: typ, Optimizer: add, Init: Init{Kind: Constant, Value: x}}
	}
	for name, c := range map[string]struct {
		spec Spec
		want error
	}{
		"unknown type":     {Spec{Kind: Tensor, Type: "float16", Optimizer: sgd}, ErrType},
		"float64 table":    {Spec{Kind: Table, Type: Float64, Optimizer: sgd}, ErrType},
		"summed table":     {Spec{Kind: Table, Optimizer: add, Reduce: Mean}, nil},
		"learning float64": {Spec{Kind: Tensor, Type: Float64, Optimizer: sgd, Reduce: Mean, Init: Init{Kind: Normal, Std: 1}}, nil},
		"learning integer": {Spec{Kind: Tensor, Type: Int32, Optimizer: sgd}, ErrInvalid},
		"frozen integer":   {Spec{Kind: Tensor, Type: Int32, Optimizer: optim.Config{Frozen: true}}, nil},
		"integer mean":     {Spec{Kind: Tensor, Type: Int64, Optimizer: add, Reduce: Mean}, ErrInvalid},
		"random integer":   {Spec{Kind: Tensor, Type: Int64, Optimizer: add, Init: Init{Kind: Uniform, High: 9}}, ErrInvalid},
		"fraction":         {constant(Int64, 0.5), ErrInvalid},
		"least int32":      {constant(Int32, -1<<31), nil},
		"past int32":       {constant(Int32, 1<<31), ErrInvalid},
		"most uint32":      {constant(Uint32, 1<<32-1), nil},
		"negative uint64":  {constant(Uint64, -1), ErrInvalid},
		"past int64":       {constant(Int64, 1<<63), ErrInvalid},
		"past uint64":      {constant(Uint64, 1<<64), ErrInvalid},
	} {
		c.spec.Name, c.spec.Shape = "p", []int{2, 2}
		if _, err := c.spec.Resolve(); !errors.Is(err, c.want) {
			t.Errorf("%s: got error %v, want %v", name, err, c.want)
		}
	}
}
