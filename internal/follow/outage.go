package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/remote"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// An outage is the time between two generations.
type outage struct {
	trouble    error // what ended the last, or has since kept the client out of the next
	next       id    // the newest that the guide has named
	progressAt time.Time
}

// A prospect is what a guide expects of the next generation.
type prospect struct {
	missing   string // if it knows
	restoring bool   // every server is there, and at work on it
	never     bool
}

const (
	// longestRestore bounds the wait for servers that are alive, but never ready.
	longestRestore = time.Hour
	lookAgain      = 100 * time.Millisecond
)

func (l *Link) noteTrouble(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, context.Canceled) {
		l.outage.trouble = err
	}
}

func (l *Link) noteProgress(next id) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if next != l.outage.next {
		l.outage = outage{next: next, progressAt: time.Now()}
	}
}

// waitingSince returns from when a call that the given error has cut short counts as waiting.
func (l *Link) waitingSince(cause error) time.Time {
	if errors.Is(cause, remote.ErrSilent) {
		return time.Now().Add(-l.options.Timeout)
	}
	return time.Now()
}

// wait returns nil once over is closed, or else why a call has to give up.
func (l *Link) wait(ctx context.Context, since time.Time, over <-chan struct{}) error {
	for {
		select {
		case <-over:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-l.ctx.Done():
			return param.ErrClosed
		case <-time.After(min(lookAgain, l.options.Timeout)):
		}
		if err := l.overdue(since); err != nil {
			return err
		}
	}
}

func (l *Link) overdue(since time.Time) error {
	p, timeout := l.guide.prospect(), l.options.Timeout
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &l.outage
	if p.restoring {
		o.progressAt = time.Now()
	}
	switch waited := time.Since(since); {
	case p.never:
		return fmt.Errorf("%w: %s", param.ErrUnavailable, p.missing)
	case wire.IsVerdict(o.trouble) && !errors.Is(o.trouble, param.ErrUnavailable):
		return o.trouble
	case waited < timeout, time.Since(o.progressAt) < timeout && waited < longestRestore:
		return nil
	case p.missing == "" && o.trouble != nil && errors.Is(o.trouble, param.ErrUnavailable):
		return o.trouble
	case p.missing == "":
		p.missing = "they have not answered"
	}
	return fmt.Errorf("%w: waited %v for the servers: %s", param.ErrUnavailable, timeout, p.missing)
}
