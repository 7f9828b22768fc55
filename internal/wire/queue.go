package wire

import "container/heap"

// A Queue holds frames that wait for a connection: the highest priority goes
// first, and among equals the request that was made first.
type Queue[T interface{ Head() *Header }] struct{ frames frames[T] }

// Len returns the number of frames.
func (q *Queue[T]) Len() int { return len(q.frames) }

// Add adds a frame, whose priority and id must not change until it is taken.
func (q *Queue[T]) Add(frame T) { heap.Push(&q.frames, frame) }

// Take removes the next frame. There must be one.
func (q *Queue[T]) Take() T { return heap.Pop(&q.frames).(T) }

type frames[T interface{ Head() *Header }] []T

func (f frames[T]) Len() int      { return len(f) }
func (f frames[T]) Swap(i, j int) { f[i], f[j] = f[j], f[i] }
func (f *frames[T]) Push(x any)   { *f = append(*f, x.(T)) }

func (f frames[T]) Less(i, j int) bool {
	a, b := f[i].Head(), f[j].Head()
	return a.Priority > b.Priority || a.Priority == b.Priority && a.ID < b.ID
}

func (f *frames[T]) Pop() any {
	last := len(*f) - 1
	frame := (*f)[last]
	clear((*f)[last:])
	*f = (*f)[:last]
	return frame
}

// Head returns h, so that whatever embeds a Header can be queued.
func (h *Header) Head() *Header { return h }
