// Package testnet gives tests of the network their addresses and certificates.
package testnet

import (
	"net"
	"testing"
)

// Reserve returns a loopback address where nothing listens, and where a server
// may start, stop and start again. An open connection keeps the system from
// giving its port to anyone who asks for a free one until the test ends.
func Reserve(t testing.TB) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	dialled := must(net.Dial("tcp", l.Addr().String()))
	accepted := must(l.Accept())
	t.Cleanup(func() {
		dialled.Close()
		accepted.Close()
	})
	return l.Addr().String()
}
