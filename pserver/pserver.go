// Package pserver is a parameter server: a store behind a listener. It is what
// the command `gradmesh pserver` runs, for programs that want one of their own.
// Clients reach it through package gradmesh.
//
// A server keeps its parameters in memory and touches no file. Models are saved
// and loaded through a client.
package pserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh/internal/hub"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Options are a server's settings. The zero value is ready to use on loopback.
type Options struct {
	// Token, unless empty, is a secret that every client must prove it has. It
	// is never sent.
	Token string
	// TLS, unless nil, encrypts every connection. It is mutual if it requires
	// and verifies clients' certificates.
	TLS *tls.Config
	// Insecure allows an address other than loopback with neither a token nor
	// mutual TLS. Whoever can reach it can then read and change every parameter.
	Insecure bool
	// MaxMemory, unless 0, is the most bytes that parameters may take. Past it,
	// new parameters and new rows are refused with gradmesh.ErrLimit.
	MaxMemory int64
	// Threads is the most threads that one update uses. The default is
	// GOMAXPROCS. It never changes a result.
	Threads int
	// Logger hears of clients that join, leave or are refused. The default says nothing.
	Logger *slog.Logger

	// Cluster, unless empty, is the job that the server joins, as etcd://host:port/job.
	Cluster string
	// Advertise is the host at which others reach the server. The default is the
	// one that it listens on or, if that is unspecified, its address towards etcd.
	Advertise string
	// Lease is how long the server may be silent before it is replaced. The default is 10 seconds.
	Lease time.Duration
	// Spare makes the server wait until it can take another's place.
	Spare bool
	// Checkpoints are the job's. In a cluster, one server that has them is enough.
	Checkpoints Checkpoints
}

// Checkpoints say where and when servers write checkpoints.
type Checkpoints struct {
	// Dir is a folder that all the servers see. If it is empty, a lone server writes none.
	Dir string
	// Keep is how many are kept. The default is 2.
	Keep int
	// From names the one to start from. The default is the newest, if there is any.
	From string
	// Every is the time between two, and EverySteps the steps. With neither, it is 10 minutes.
	Every      time.Duration
	EverySteps uint64
}

const (
	defaultAddress = "127.0.0.1:3000"
	maxThreads     = 4096
	// maxConnections is four for each worker of the largest job. More wait to be accepted.
	maxConnections = 4 * wire.MaxWorkers
)

// A Server serves from Listen until Close.
type Server struct {
	listener net.Listener
	security wire.Security
	logger   *slog.Logger
	hub      *hub.Hub

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	closing sync.Once
}

// Listen starts a server with no parameters. The empty address stands for
// 127.0.0.1:3000, and port 0 for any free one.
func Listen(address string, o Options) (*Server, error) {
	o.Threads = cmp.Or(o.Threads, runtime.GOMAXPROCS(0))
	switch {
	case o.Threads < 1 || o.Threads > maxThreads:
		return nil, fmt.Errorf("%w: threads is %d; want 1 to %d", param.ErrInvalid, o.Threads, maxThreads)
	case o.MaxMemory < 0:
		return nil, fmt.Errorf("%w: the most memory is %d bytes; want 0, for no limit, or more", param.ErrInvalid, o.MaxMemory)
	}
	s := &Server{
		security: wire.Security{Token: o.Token, TLS: o.TLS, Insecure: o.Insecure},
		logger:   cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
	}
	var err error
	if s.listener, err = wire.Listen(cmp.Or(address, defaultAddress), s.security); err != nil {
		return nil, err
	}
	s.hub = hub.New(hub.Options{Threads: o.Threads, MaxMemory: o.MaxMemory, Logger: s.logger})
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.tasks.Go(s.accept)
	return s, nil
}

// Addr returns the address that the server listens on, as host:port.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Close cuts every connection and frees the parameters. Closing again does nothing.
func (s *Server) Close() (err error) {
	s.closing.Do(func() {
		s.stop()
		s.hub.Stop()
		err = s.listener.Close()
		s.tasks.Wait()
		s.hub.Close()
	})
	return err
}

func (s *Server) accept() {
	seats := make(chan struct{}, maxConnections)
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// Most likely the process is out of file descriptors, until some client goes.
			s.logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(250 * time.Millisecond)
			continue
		}
		seats <- struct{}{}
		s.tasks.Go(func() {
			s.serve(conn)
			<-seats
		})
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	admitted, err := wire.Accept(conn, s.security)
	switch {
	case err == nil:
		s.hub.Serve(admitted)
	case wire.IsVerdict(err):
		s.logger.Warn("refused a connection", "from", conn.RemoteAddr(), "error", err)
	}
}
