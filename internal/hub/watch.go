package hub

import (
	"time"

	"github.com/gradmesh/gradmesh/internal/tick"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A frame that others wait for must bring leastBytes, or an answer be taken,
// within each hogging. That is slow enough for hundreds of clients on a thin link.
const (
	hogging    = 2 * time.Second
	leastBytes = 16 << 10
)

// watch has beats sent, and cuts the connection once its client has neither sent
// nor read anything for half its time-out. One that dawdles on memory which others need gets less.
// Each direction is judged alone, as one may be waiting for what the other holds.
func (c *conn) watch() {
	began := lull{since: c.hub.now()}
	all, in, out := began, began, began
	tick.Every(c.talk, wire.BeatInterval(c.session.Timeout), func() {
		select {
		case c.beat <- struct{}{}:
		default:
		}
		now, received, answers := c.hub.now(), c.wire.Received(), c.answers.Load()
		silent := all.length(now, received+answers, 1, c.working.Load() == 0)
		stalled := max(in.length(now, received, leastBytes, c.reading.Load() > 0), out.length(now, answers, 1, c.writing.Load() > 0))
		// The socket of a dead client may stay open, as in a child that it has forked.
		c.silence.Store(int64(silent))
		if silent > c.session.Timeout/2 || stalled > hogging && c.hub.memory.queued.Load() > 0 {
			c.cut()
		}
	})
}

// A lull is a time in which a count that is due to rise has not risen enough.
type lull struct {
	count int64
	since time.Duration
}

func (l *lull) length(now time.Duration, count, enough int64, due bool) time.Duration {
	if !due || count-l.count >= enough {
		*l = lull{count, now}
	}
	return now - l.since
}
