package parallel

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestNestedAndConcurrentLoopsRunEveryItemOnce(t *testing.T) {
	const callers, outer, inner = 3, 9, 31
	for _, threads := range []int{0, 1, 2, 7} {
		var runs [callers][outer][inner]int
		var wg sync.WaitGroup
		for c := range callers {
			wg.Go(func() {
				For(threads, outer, func(i int) {
					For(threads, inner, func(j int) { runs[c][i][j]++ })
				})
			})
		}
		wg.Wait()
		for k := range callers * outer * inner {
			if got := runs[k/(outer*inner)][k/inner%outer][k%inner]; got != 1 {
				t.Fatalf("%d threads: item %d ran %d times", threads, k, got)
			}
		}
	}
}

func TestAsManyThreadsAsAskedRunTogetherAndNoMore(t *testing.T) {
	const threads = 3
	For(2*threads, 2*threads, func(int) {}) // more helpers than seats
	var running, started atomic.Int64
	var together sync.WaitGroup
	together.Add(threads)
	For(threads, 20, func(int) {
		if n := running.Add(1); n > threads {
			t.Errorf("%d items at once", n)
		}
		if started.Add(1) <= threads {
			together.Done()
			together.Wait()
		}
		time.Sleep(time.Millisecond)
		running.Add(-1)
	})
}
