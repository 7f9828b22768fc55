package update

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// combiner returns a rule that does not learn. Which push an assignment keeps
// has been decided by then.
func combiner[T param.Number](rule optim.Rule) applier[T] {
	return func(_ Tick, s *Span[T], pushed []T, _ []float32, divisor float32, scratch []T) {
		w := s.Values
		pushed = pushed[:len(w)]
		if divisor != 1 && rule != optim.Assign {
			divide(scratch[:len(w)], pushed, divisor)
			pushed = scratch
		}
		if rule == optim.Add {
			add(w, pushed)
		} else {
			copy(w, pushed)
		}
	}
}

func divide[T param.Number](dst, x []T, divisor float32) {
	switch dst := any(dst).(type) {
	case []float32:
		kernel.Divide(dst, any(x).([]float32), divisor)
	case []float64:
		kernel.Divide(dst, any(x).([]float64), float64(divisor))
	default:
		panic("update: a mean of integers")
	}
}

func add[T param.Number](dst, x []T) {
	if dst, ok := any(dst).([]float32); ok {
		kernel.Add(dst, dst, any(x).([]float32))
		return
	}
	for i := range dst {
		dst[i] += x[i]
	}
}
