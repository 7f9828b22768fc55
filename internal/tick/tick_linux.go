package tick

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// everyByFile reports whether it has lasted until ctx ended. It does not if the
// process is out of file descriptors.
func everyByFile(ctx context.Context, interval time.Duration, fn func()) bool {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return false
	}
	each := unix.NsecToTimespec(int64(interval))
	err = unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: each, Value: each}, nil)
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	defer context.AfterFunc(ctx, func() { _ = timer.Close() })()
	for count := make([]byte, 8); err == nil; {
		if _, err = timer.Read(count); err == nil {
			fn()
		}
	}
	return ctx.Err() != nil
}
