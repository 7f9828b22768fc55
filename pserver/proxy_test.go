package pserver_test

import (
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A fault is where a connection breaks: once so many bytes of requests have
// passed, or of replies. What has been read beyond that is lost.
type fault struct {
	requests, replies int64
	garbage           []byte // what the server gets in place of further requests
	// afterRequests and afterReplies, unless nil, keep the connection open while they run.
	afterRequests, afterReplies func(to io.Writer, from io.Reader)
}

var noFault = fault{requests: math.MaxInt64, replies: math.MaxInt64}

// firstOnly gives a fault to each server's first connection.
func firstOnly(f fault) func(server int) func() fault {
	return func(int) func() fault {
		next := f
		return func() (f fault) {
			f, next = next, noFault
			return f
		}
	}
}

// A proxy is the network in front of a server.
type proxy struct {
	address string
	cuts    atomic.Int64
	// Requests, or replies, vanish while these are set.
	deaf, mute atomic.Bool

	mu    sync.Mutex
	next  func() fault
	conns []net.Conn
	dead  bool
}

// newProxy gives each connection to a server the next fault; nil gives none.
func newProxy(t *testing.T, server string, next func() fault) *proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p := &proxy{address: l.Addr().String(), next: next}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.carry(conn, server) })
		}
	})
	t.Cleanup(func() {
		l.Close()
		p.kill()
		running.Wait()
	})
	return p
}

func (p *proxy) carry(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	f, dead := noFault, p.dead
	if p.next != nil {
		f = p.next()
	}
	p.conns = append(p.conns, client, server)
	p.mu.Unlock()
	if dead {
		return
	}
	var both sync.WaitGroup
	both.Go(func() { p.pass(server, client, &p.deaf, f.requests, f.garbage, f.afterRequests) })
	both.Go(func() { p.pass(client, server, &p.mute, f.replies, nil, f.afterReplies) })
	both.Wait()
}

func (p *proxy) pass(to, from net.Conn, shut *atomic.Bool, limit int64, garbage []byte, then func(io.Writer, io.Reader)) {
	defer to.Close()
	defer from.Close()
	if _, err := io.CopyN(valve{shut, to}, from, limit); err == nil {
		p.cuts.Add(1)
		_, _ = to.Write(garbage) // the server may hang up halfway
		if then != nil {
			then(to, from)
		}
	}
}

// A valve drops what is written while it is shut.
type valve struct {
	shut *atomic.Bool
	to   io.Writer
}

func (v valve) Write(b []byte) (int, error) {
	if v.shut.Load() {
		return len(b), nil
	}
	return v.to.Write(b)
}

// kill cuts every connection, now and from now on, as the death of a process does.
func (p *proxy) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dead = true
	for _, conn := range p.conns {
		conn.Close()
	}
}

// silence leaves connections open but lets nothing through, as the death of a machine does.
func (p *proxy) silence() {
	p.deaf.Store(true)
	p.mute.Store(true)
}

// deaths are the ways in which a peer can go missing.
var deaths = map[string]func(*proxy){"cut": (*proxy).kill, "silent": (*proxy).silence}
