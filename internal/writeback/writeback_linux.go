package writeback

import (
	"os"

	"golang.org/x/sys/unix"
)

func start(f *os.File, offset, n int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, n, unix.SYNC_FILE_RANGE_WRITE)
}
