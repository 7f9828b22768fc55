package modelfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback sends a range on its way to the disk, so that little is left
// for Sync to wait for. Sync is also what reports a failure.
func startWriteback(f *os.File, offset int64, n int) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, int64(n), unix.SYNC_FILE_RANGE_WRITE)
}
