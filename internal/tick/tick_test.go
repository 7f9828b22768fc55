package tick

import (
	"context"
	"testing"
	"time"
)

func TestTicksAreNeverEarlyAndEndWithTheContext(t *testing.T) {
	const interval, ticks = 5 * time.Millisecond, 4
	for _, every := range []func(context.Context, time.Duration, func()){Every, everyByTimer} {
		ctx, cancel := context.WithCancel(t.Context())
		began, n := time.Now(), 0
		every(ctx, interval, func() {
			if n++; n == ticks {
				cancel()
			}
		})
		if took := time.Since(began); n < ticks || took < ticks*interval {
			t.Errorf("%d ticks in %v", n, took)
		}
		every(ctx, time.Hour, func() { t.Error("a tick after the end") })
	}
}
