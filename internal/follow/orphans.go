package follow

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/param"
)

// orphans are the pushes that go on though their program has stopped waiting.
type orphans struct {
	mu     sync.Mutex
	count  int
	none   chan struct{} // closed when count is 0 again
	mishap error         // of the first that was lost between two generations
}

func (o *orphans) add() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.count++; o.count == 1 {
		o.none = make(chan struct{})
	}
}

func (o *orphans) remove(name string, mishap error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The program hears of a rollback anyway.
	if o.mishap == nil && mishap != nil && !errors.Is(mishap, param.ErrRolledBack) && !errors.Is(mishap, param.ErrClosed) {
		o.mishap = fmt.Errorf("a cancelled push to %q: %w", name, mishap)
	}
	if o.count--; o.count == 0 {
		close(o.none)
	}
}

// await keeps a save, a checkpoint or leaving from overtaking them, or from
// passing over one that was lost.
func (o *orphans) await(ctx context.Context) error {
	o.mu.Lock()
	none := o.none
	o.mu.Unlock()
	if none != nil {
		select {
		case <-none:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return o.collect()
}

func (o *orphans) collect() (mishap error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	mishap, o.mishap = o.mishap, nil
	return mishap
}
