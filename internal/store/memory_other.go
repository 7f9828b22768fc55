//go:build !linux

package store

// adviseHugePages does nothing: only Linux takes such advice.
func adviseHugePages([]byte, bool) {}
