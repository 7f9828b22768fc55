// Package parallel spreads the items of a loop over the process's cores. It
// decides who runs an item; callers make sure that the result cannot depend
// on it.
//
// A training step is a chain of loops that each last tens of microseconds,
// about as long as it takes to wake a sleeping thread. So helpers look for
// work for a while before they sleep, yielding to other goroutines as they do.
package parallel

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Patience, in yields of roughly half a microsecond each.
const (
	patience      = 400
	looksPerYield = 500
)

// A loop is one call of For.
type loop struct {
	fn       func(int)
	n        int64
	next     atomic.Int64 // the first item that nobody has taken
	left     atomic.Int64 // items not yet finished
	seats    int          // helpers that may still join; guarded by board.mu
	finished chan struct{}
}

// board lists the loops that have a seat free.
var board struct {
	mu       sync.Mutex
	loops    []*loop
	helpers  int
	sleepers int
	wake     sync.Cond
	open     atomic.Int64 // len(loops), for looking without the lock
}

func init() { board.wake.L = &board.mu }

// For calls fn(i) for every i below n, on at most the given number of threads,
// and returns when all calls have. The caller takes part, so For makes progress
// however busy the process is. Calls may nest and may be concurrent.
func For(threads, n int, fn func(i int)) {
	if threads <= 1 || n <= 1 {
		for i := range n {
			fn(i)
		}
		return
	}
	l := &loop{fn: fn, n: int64(n), seats: min(threads, n) - 1, finished: make(chan struct{})}
	l.left.Store(l.n)
	post(l, threads)
	l.run()
	withdraw(l)
	// The caller may hold locks, so it must not run other loops' items while
	// it waits. Yielding hands its core to a helper, which may.
	if !Await(func() bool { return l.left.Load() == 0 }) {
		<-l.finished
	}
}

func (l *loop) run() {
	for i := l.next.Add(1) - 1; i < l.n; i = l.next.Add(1) - 1 {
		l.fn(int(i))
		if l.left.Add(-1) == 0 {
			close(l.finished)
		}
	}
}

func post(l *loop, threads int) {
	board.mu.Lock()
	defer board.mu.Unlock()
	board.loops = append(board.loops, l)
	board.open.Add(1)
	// One helper more than there are seats, to stand in for a waiting caller.
	for ; board.helpers < threads; board.helpers++ {
		go help()
	}
	if board.sleepers > 0 {
		board.sleepers = 0
		board.wake.Broadcast()
	}
}

func withdraw(l *loop) {
	board.mu.Lock()
	defer board.mu.Unlock()
	if i := slices.Index(board.loops, l); i >= 0 {
		board.loops = slices.Delete(board.loops, i, i+1)
		board.open.Add(-1)
	}
}

// take claims a seat in the oldest open loop. With none open it returns nil,
// after sleeping until one is posted if sleep is set.
func take(sleep bool) *loop {
	board.mu.Lock()
	defer board.mu.Unlock()
	if len(board.loops) == 0 {
		if sleep {
			board.sleepers++
			board.wake.Wait()
		}
		return nil
	}
	l := board.loops[0]
	if l.seats--; l.seats == 0 {
		board.loops = slices.Delete(board.loops, 0, 1)
		board.open.Add(-1)
	}
	return l
}

func help() {
	for {
		found := Await(func() bool { return board.open.Load() > 0 })
		if l := take(!found); l != nil {
			l.run()
		}
	}
}

// Await reports whether ready came true before patience ran out.
func Await(ready func() bool) bool {
	for range patience {
		for range looksPerYield {
			if ready() {
				return true
			}
		}
		runtime.Gosched()
	}
	return false
}
