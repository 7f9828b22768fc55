package keeper

import (
	"context"
	"sync"
)

// An errand is slow work that a loop has sent off, one piece at a time. The loop
// can cancel it without waiting. Only the loop's goroutine calls its methods.
type errand[K comparable] struct {
	purpose K // the zero value while there is none
	stop    context.CancelFunc
	done    chan func()
}

// start cancels any earlier work. What work returns is called once: by the loop,
// with true, or by anyone, with false, if the work has been cancelled.
func (e *errand[K]) start(ctx context.Context, tasks *sync.WaitGroup, purpose K, work func(context.Context) func(wanted bool)) {
	e.cancel()
	ctx, stop := context.WithCancel(ctx)
	done := make(chan func())
	*e = errand[K]{purpose, stop, done}
	tasks.Go(func() {
		finish := work(ctx)
		select {
		case done <- func() { e.cancel(); finish(true) }:
		case <-ctx.Done():
			finish(false)
		}
	})
}

// results yields what the loop is to call when the work has ended.
func (e *errand[K]) results() <-chan func() { return e.done }

func (e *errand[K]) cancel() {
	if e.stop != nil {
		e.stop()
	}
	*e = errand[K]{}
}
