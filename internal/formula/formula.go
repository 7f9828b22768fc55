// Package formula compiles update rules that are written as text, such as
//
//	m = 0.9*m + g; w = w - lr*sign(m)
//
// into programs for package kernel, and runs them on rows. It knows nothing of
// parameters. docs/update-rules.md describes the language.
package formula

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// The limits on a formula.
const (
	MaxState      = 15
	maxBytes      = 16 << 10
	maxNesting    = 64
	maxNodes      = 2000
	maxReductions = 32
)

// A Source is a formula as its author gives it.
type Source struct {
	Text      string
	Constants map[string]float64
	State     map[string]float64 // first values
}

// A State is a variable that lasts from step to step.
type State struct {
	Name    string
	PerRow  bool // it is always the same for all of a row's values, and is kept once
	Initial float64
}

// A Formula is a source that has been checked.
type Formula struct {
	State         []State
	ReadsRate     bool
	NeedsRows     bool // it must be given whole rows
	KeepsIdleRows bool // with a zero gradient it changes nothing, or else fails

	results []result
}

// A result is what an array holds at the end of a step.
type result struct{ array, value *node }

// Parse checks a formula. An error in its text has the line and the column.
func Parse(s Source) (*Formula, error) {
	if len(s.Text) > maxBytes {
		return nil, fmt.Errorf("formula has %d bytes; the most is %d", len(s.Text), maxBytes)
	}
	if err := s.checkNames(); err != nil {
		return nil, err
	}
	// State is taken to be a row's until it is given something that is not.
	// That can spread to other state, so each pass starts afresh.
	perValue := map[string]bool{}
	for {
		p, known := newParser(s, perValue), len(perValue)
		if err := p.parse(); err != nil {
			return nil, err
		}
		for _, state := range p.state {
			if p.variables[state.Name].value.level == ofValue {
				perValue[state.Name] = true
			}
		}
		if len(perValue) == known {
			return p.finish()
		}
	}
}

func (s Source) checkNames() error {
	if len(s.State) > MaxState {
		return fmt.Errorf("state has %d names; the most is %d", len(s.State), MaxState)
	}
	for i, numbers := range []map[string]float64{s.Constants, s.State} {
		key := [...]string{"constants", "state"}[i]
		for _, name := range slices.Sorted(maps.Keys(numbers)) {
			_, isConstant := s.Constants[name]
			switch x := numbers[name]; {
			case slices.Contains(givenNames, name):
				return fmt.Errorf("%s has %q, but every formula is given that name", key, name)
			case key == "state" && isConstant:
				return fmt.Errorf("%q is among both the constants and the state", name)
			case !(math.Abs(x) <= math.MaxFloat32):
				return fmt.Errorf("%s: %s is %v; want a finite number", key, name, x)
			}
		}
	}
	return nil
}

// finish refuses whatever has no effect, which is how a misspelling shows.
func (p *parser) finish() (*Formula, error) {
	f := &Formula{State: p.state, ReadsRate: p.variables["lr"].read}
	for _, name := range p.assigned {
		switch v := p.variables[name]; {
		case v.kept != nil:
			f.results = append(f.results, result{v.kept, v.value})
		case !v.read:
			return nil, p.errorAt(v.assignedAt, "%s is assigned, but then never read; to keep it between steps, list it under state", name)
		}
	}
	if !slices.Contains(p.assigned, "w") {
		return nil, errors.New("formula never assigns w")
	}
	for _, state := range p.state {
		if f.NeedsRows = f.NeedsRows || state.PerRow; !slices.Contains(p.assigned, state.Name) {
			return nil, fmt.Errorf("state has %q, which the formula never assigns", state.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.source.Constants)) {
		if !p.variables[name].read {
			return nil, fmt.Errorf("constants has %q, which the formula never reads", name)
		}
	}
	f.NeedsRows, f.KeepsIdleRows = f.NeedsRows || p.reductions > 0, keepsIdleRows(f.results)
	return f, nil
}
