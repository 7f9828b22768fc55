package etcd

import (
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gradmesh/gradmesh/internal/wire"
)

func TestOnlyOneSocketListens(t *testing.T) {
	listening := func() (n int) {
		open, err := filepath.Glob("/proc/self/fd/*")
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range open {
			fd, _ := strconv.Atoi(filepath.Base(path))
			if on, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err == nil && on != 0 {
				n++
			}
		}
		return n
	}
	before := listening()
	server := running(t, wire.Security{}, keepHistory)
	if n := listening() - before; n != 1 {
		t.Errorf("%d sockets listen", n)
	}
	if server.Close(); listening() != before {
		t.Error("a socket listens after Close")
	}
}
