package wire

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// A shortcut writes to a socket without ever waiting for it.
type shortcut struct {
	socket syscall.RawConn // nil under TLS
	pieces [2][]byte
	taken  int
	write  func(fd uintptr) bool // bound once, to save an allocation a frame
}

func (s *shortcut) init(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		s.socket, _ = tcp.SyscallConn() // all works without it
	}
	s.write = func(fd uintptr) bool {
		n, _ := unix.Writev(int(fd), s.pieces[:])
		s.taken = max(0, n)
		return true
	}
}

// offer returns how many bytes the socket has taken. An error comes again when
// the rest is written.
func (s *shortcut) offer(head, payload []byte) int {
	if s.pieces, s.taken = [2][]byte{head, payload}, 0; s.socket != nil {
		_ = s.socket.Write(s.write)
	}
	s.pieces = [2][]byte{}
	return s.taken
}

// SendLent starts a frame whose payload is lent under a lock, and so never waits
// for the peer. What the socket does not take at once is copied to spare, which
// is as long as the payload. Flush must come right before it, and right after.
func (c *Conn) SendLent(h Header, payload, spare []byte) {
	h.Length = len(payload)
	head := h.Append(c.out)
	taken := c.shortcut.offer(head, payload)
	c.traffic.Sent.Add(int64(taken))
	if from := max(0, taken-HeaderBytes); taken < HeaderBytes+len(payload) {
		copy(spare[from:], payload[from:])
		c.vector = append(c.vector, head[min(taken, HeaderBytes):], spare[from:])
	}
}
