package hub

import (
	"sync/atomic"
	"time"
)

// A clock tells the time for which the hub has been running. It must be wound,
// and soon stands still otherwise. So a server that was suspended does not take
// its own absence for its clients'.
type clock struct {
	began  time.Time
	spring atomic.Pointer[spring]
}

type spring struct{ runsUntil, stood time.Duration }

func (c *clock) startClock() {
	c.began = time.Now()
	c.spring.Store(new(spring))
	c.wind()
}

func (c *clock) wind() {
	old, elapsed := c.spring.Load(), time.Since(c.began)
	c.spring.Store(&spring{elapsed + 2*sweepInterval, old.stood + max(0, elapsed-old.runsUntil)})
}

func (c *clock) now() time.Duration {
	s := c.spring.Load()
	return min(time.Since(c.began), s.runsUntil) - s.stood
}
