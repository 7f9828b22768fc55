// Package store holds parameters in memory and takes their steps. It decides
// where a value lives and which thread touches it; package step decides when,
// and package update how the value changes.
package store

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gradmesh/gradmesh/internal/param"
)

// A Store is a set of named parameters. It is safe for concurrent use.
type Store struct {
	lanes, threads int

	mu     sync.Mutex
	params map[string]*Param // nil once closed
}

// New returns an empty store whose steps have the given number of lanes.
func New(lanes, threads int) *Store {
	return &Store{lanes: lanes, threads: threads, params: map[string]*Param{}}
}

// Declare creates a parameter, or returns the one of that name if its spec is
// the same. values, unless nil, take the place of a new tensor's Init.
func (s *Store) Declare(spec param.Spec, values []float32) (*Param, error) {
	spec, err := spec.Resolve()
	if err != nil {
		return nil, err
	}
	if values != nil {
		if err := checkValues(&spec, values); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.params == nil {
		return nil, param.ErrClosed
	}
	if p, ok := s.params[spec.Name]; ok {
		if p.spec.String() != spec.String() {
			return nil, fmt.Errorf("%w: it exists as %v, not as %v", param.ErrConflict, p.spec, spec)
		}
		return p, nil
	}
	p, err := s.Build(param.Record{Spec: spec})
	if err != nil {
		return nil, err
	}
	if t, ok := p.body.(*tensor); ok {
		t.start(values)
	}
	s.params[spec.Name] = p
	return p, nil
}

func checkValues(spec *param.Spec, values []float32) error {
	if spec.Init.Kind != param.Zeros {
		return fmt.Errorf("%w: both values and an init are given", param.ErrInvalid)
	}
	if err := checkLength("initial values", values, spec.Bound()*spec.Dim()); err != nil {
		return err
	}
	if !finite(values) {
		return fmt.Errorf("%w: the initial values hold NaN or an infinity", param.ErrNonFinite)
	}
	return nil
}

// Adopt adds built parameters to the store: all of them, or none.
func (s *Store) Adopt(params []*Param) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.params == nil {
		return param.ErrClosed
	}
	for _, p := range params {
		if _, ok := s.params[p.spec.Name]; ok {
			return fmt.Errorf("%w: parameter %q exists already", param.ErrConflict, p.spec.Name)
		}
	}
	for _, p := range params {
		s.params[p.spec.Name] = p
	}
	return nil
}

// Find returns the parameter of the given name and kind.
func (s *Store) Find(name string, kind param.Kind) (*Param, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.params[name]
	switch {
	case s.params == nil:
		return nil, param.ErrClosed
	case !ok:
		return nil, param.ErrNotFound
	case p.spec.Kind != kind:
		return nil, fmt.Errorf("%w: it is a %s", param.ErrConflict, p.spec.Kind)
	}
	return p, nil
}

// Pause calls fn with a view of every parameter, in name order. Pushes wait
// until it returns; pulls go on.
func (s *Store) Pause(fn func([]*View) error) error {
	s.mu.Lock()
	closed, params := s.params == nil, slices.Collect(maps.Values(s.params))
	s.mu.Unlock()
	if closed {
		return param.ErrClosed
	}
	// Taking the locks in name order keeps two pauses from deadlocking.
	slices.SortFunc(params, func(a, b *Param) int { return strings.Compare(a.spec.Name, b.spec.Name) })
	views := make([]*View, len(params))
	for i, p := range params {
		p.stepMu.Lock()
		defer p.stepMu.Unlock()
		if p.body == nil {
			return param.ErrClosed
		}
		views[i] = &View{p: p}
		defer views[i].release()
	}
	return fn(views)
}

// Close frees every parameter, once the calls that are using it have returned.
func (s *Store) Close() {
	s.mu.Lock()
	params := s.params
	s.params = nil
	s.mu.Unlock()
	for _, p := range params {
		p.Free()
	}
}
