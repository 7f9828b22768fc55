package remote

import (
	"context"
	"slices"
	"sync"
)

// detached is the pushes that go on though their program has stopped waiting.
// Calls on the same parameter queue behind them anyway.
type detached struct {
	endsMu sync.Mutex
	ends   []chan struct{}
}

// detach returns a channel for such a push to close at its end.
func (d *detached) detach() chan struct{} {
	d.endsMu.Lock()
	defer d.endsMu.Unlock()
	d.ends = slices.DeleteFunc(d.ends, func(end chan struct{}) bool {
		select {
		case <-end:
			return true
		default:
			return false
		}
	})
	d.ends = append(d.ends, make(chan struct{}))
	return d.ends[len(d.ends)-1]
}

// awaitDetached keeps a save, a digest or leaving from overtaking them.
func (d *detached) awaitDetached(ctx context.Context) error {
	d.endsMu.Lock()
	ends := slices.Clone(d.ends)
	d.endsMu.Unlock()
	for _, end := range ends {
		select {
		case <-end:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
