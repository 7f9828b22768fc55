// Package writeback lets the disk take a large file while it is still being written.
package writeback

import "os"

// Start sends a range on its way to the disk, so that little is left for Sync
// to wait for. Sync is also what reports a failure.
func Start(f *os.File, offset, n int64) { start(f, offset, n) }
