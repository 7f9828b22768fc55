package update

import "github.com/gradmesh/gradmesh/internal/param"

// TickAt is Tick for a step whose push may name its rate.
func (r *Rule[T]) TickAt(t *Tick, step uint64, rate param.Rate) {
	unit, one := Rule[T]{config: r.config, scalars: r.scalars}, 1.0
	unit.config.LR, unit.config.Schedule = &one, nil
	unit.Tick(t, step, rate.Given(r.config.Rate(step)))
}
