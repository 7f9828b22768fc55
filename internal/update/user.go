package update

import (
	"fmt"
	"math"
	"runtime"
	"strings"

	"github.com/gradmesh/gradmesh/internal/formula"
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// written returns the core of a rule that is a formula.
func written[F kernel.Float](r *Rule[F], dim int) core[F] {
	c := &r.config
	f, err := formula.Parse(formula.Source{Text: c.Formula, Constants: c.Constants, State: c.State})
	if err != nil {
		panic("update: unresolved " + err.Error())
	}
	runner := formula.NewRunner[F](f, dim)
	r.scalars = runner.Scalars
	return func(t Tick, s *Span[F], grad, _ []F) {
		if !runner.Run(t.scalars, s.Values, grad, s.State[:]) {
			checkFinite(r, t, s)
		}
	}
}

// registered returns the core of a rule that is written in Go.
func registered(r *Rule[float32], dim int) core[float32] {
	u, err := r.config.Updater()
	if err != nil {
		r.missing = fmt.Errorf("%w: %w", param.ErrInvalid, err)
	}
	if !r.config.Traits.NeedsRows && !r.config.Whole {
		dim = 1
	}
	return func(t Tick, s *Span[float32], grad, scratch []float32) {
		if r.Fault() != nil {
			return
		}
		defer func() {
			if p := recover(); p != nil {
				r.fail(param.ErrInvalid, "panicked in step %d, at %s: %v", t.step+1, panicSite(), p)
			}
		}()
		// The rule gets nothing that the caller relies on, and no room to append.
		n := len(s.Values)
		copy(scratch, grad)
		for i, state := range s.State[:len(r.slots)] {
			s.lent[i] = state[:len(state):len(state)]
		}
		u.Update(optim.Span{
			Values: s.Values[:n:n], State: s.lent[:len(r.slots):len(r.slots)], Grad: scratch[:n:n],
			Dim: dim, Rate: t.rate, Step: t.step + 1,
		})
		checkFinite(r, t, s)
	}
}

// panicSite returns the file and line of the panic that its caller has recovered.
func panicSite() string {
	var callers [16]uintptr
	for frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])]); ; {
		if f, more := frames.Next(); !more || !strings.HasPrefix(f.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", f.File, f.Line)
		}
	}
}

func checkFinite[F kernel.Float](r *Rule[F], t Tick, s *Span[F]) {
	check := func(name string, x []F) {
		if !(float64(kernel.Peak(x)) <= math.MaxFloat64) {
			r.fail(param.ErrNonFinite, "gave NaN or an infinity for %s in step %d", name, t.step+1)
		}
	}
	for i, slot := range r.slots {
		check(slot.Name, s.State[i])
	}
	check("w", s.Values)
}

func (r *Rule[T]) fail(kind error, format string, args ...any) {
	err := fmt.Errorf("%w: rule %s %s, so the parameter's values are lost", kind, r.config.Rule, fmt.Sprintf(format, args...))
	r.fault.CompareAndSwap(nil, &err)
}

// Fault returns the first failure of a user's rule. It came in mid-step, so
// nothing that the rule has been applied to can be trusted.
func (r *Rule[T]) Fault() error {
	if err := r.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// Missing reports a rule that this program lacks. It must not be applied.
func (r *Rule[T]) Missing() error { return r.missing }
