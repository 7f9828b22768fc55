package cluster_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	patience  = time.Minute // only a test that fails waits so long
	longLease = 10 * time.Minute
)

type docs = map[cluster.Doc]any

func limited(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not say %q", err, word)
		}
	}
}

func embedded(t testing.TB, address string) *etcd.Server {
	t.Helper()
	server, err := etcd.Start(address, wire.Security{})
	check(t, err)
	t.Cleanup(func() { server.Close() })
	return server
}

func open(t testing.TB, url string) *cluster.Board {
	t.Helper()
	b, err := cluster.Open(t.Context(), url, wire.Security{}, patience)
	check(t, err)
	t.Cleanup(func() { b.Close() })
	return b
}

func member(id string) plan.Member {
	return plan.Member{Server: plan.Server{ID: id, Address: id + ":1"}}
}

func join(t testing.TB, b *cluster.Board, id string, lease time.Duration) *cluster.Seat {
	t.Helper()
	s, err := b.JoinAsServer(limited(t), member(id), lease)
	check(t, err)
	return s
}

func await(t *testing.T, b *cluster.Board, fits func(*cluster.View) bool) *cluster.View {
	t.Helper()
	v, err := b.Await(limited(t), fits)
	check(t, err)
	return v
}

func servers(v *cluster.View) (ids string) {
	for _, m := range v.Servers {
		ids += m.ID
	}
	return ids
}

func isLost(s *cluster.Seat) bool {
	select {
	case <-s.Lost():
		return true
	default:
		return false
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := limited(t); !holds(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("still waiting for " + what)
		}
	}
}

func inOutage(b *cluster.Board) func() bool {
	return func() bool { _, why := b.Outage(); return why != nil }
}

// count adds one to the Regroup document, as a steward would: again if another came first.
func count(ctx context.Context, b *cluster.Board, s *cluster.Seat) error {
	for {
		v := b.View()
		if err := s.Put(ctx, v, docs{cluster.RegroupDoc: v.Regroup + 1}); !errors.Is(err, cluster.ErrStale) || errors.Is(err, cluster.ErrLost) {
			return err
		}
	}
}

// A relay stands between clients and an address, and can swallow what either side sends.
type relay struct {
	address     string
	deaf, mute  atomic.Bool // to requests; of replies
	mu          sync.Mutex
	connections []net.Conn
}

func newRelay(t *testing.T, to string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{address: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.heal()
	})
	pass := func(dst, src net.Conn, swallow *atomic.Bool) {
		defer dst.Close()
		buffer := make([]byte, 1<<16)
		for {
			n, err := src.Read(buffer)
			if err == nil && !swallow.Load() {
				_, err = dst.Write(buffer[:n])
			}
			if err != nil {
				return
			}
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to)
			if err != nil {
				client.Close()
				continue
			}
			r.mu.Lock()
			r.connections = append(r.connections, client, server)
			r.mu.Unlock()
			go pass(server, client, &r.deaf)
			go pass(client, server, &r.mute)
		}
	}()
	return r
}

func (r *relay) cut() {
	r.deaf.Store(true)
	r.mute.Store(true)
}

// heal breaks the connections that have lost bytes.
func (r *relay) heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.connections {
		c.Close()
	}
	r.connections = nil
	r.deaf.Store(false)
	r.mute.Store(false)
}
