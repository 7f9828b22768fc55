package device

import "iter"

// A Stock has the things that a device uses again after each Reset. The nth that
// a task takes is always the same one. Tasks repeat themselves, so their buffers
// soon fit; their order varies, and would make each buffer as large as the largest.
type Stock[T any] struct {
	shelves []shelf[T] // by task
	task    int
}

type shelf[T any] struct {
	things []*T
	taken  int
}

// Begin makes Take serve the given task.
func (s *Stock[T]) Begin(task int) { s.task = task }

// Take returns the task's next thing, which is zero the first time.
func (s *Stock[T]) Take() *T {
	for len(s.shelves) <= s.task {
		s.shelves = append(s.shelves, shelf[T]{})
	}
	own := &s.shelves[s.task]
	if own.taken == len(own.things) {
		own.things = append(own.things, new(T))
	}
	own.taken++
	return own.things[own.taken-1]
}

// Reset takes everything back.
func (s *Stock[T]) Reset() {
	for i := range s.shelves {
		s.shelves[i].taken = 0
	}
}

// All yields everything that was ever taken.
func (s *Stock[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, own := range s.shelves {
			for _, thing := range own.things {
				if !yield(thing) {
					return
				}
			}
		}
	}
}
