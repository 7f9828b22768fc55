// Package pserver is a parameter server: a store behind a listener. It is what
// the command `gradmesh pserver` runs, for programs that want one of their own.
// Clients reach it through package gradmesh.
//
// A server keeps its parameters in memory, and touches no file but its
// checkpoints. Models are saved and loaded through a client.
package pserver

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/server"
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
	// Logger hears of clients, generations and checkpoints. The default says nothing.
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
	// Every is the time between two, and EverySteps the steps. With neither, it
	// is 10 minutes. A negative Every leaves it to the clients to ask.
	Every      time.Duration
	EverySteps uint64
}

// A Server serves from Listen until Close.
type Server struct{ server *server.Server }

// Listen starts a server. The empty address stands for 127.0.0.1:3000, and port
// 0 for any free one, which is the default in a cluster. It returns once the
// server has joined its job. Clients wait for it to restore a checkpoint, and
// Wait reports if it cannot.
func Listen(address string, o Options) (*Server, error) {
	c := o.Checkpoints
	if c.Every == 0 && c.EverySteps == 0 {
		c.Every = 10 * time.Minute
	}
	s, err := server.Listen(context.Background(), server.Options{
		Address: address, Security: wire.Security{Token: o.Token, TLS: o.TLS, Insecure: o.Insecure},
		MaxMemory: o.MaxMemory, Threads: o.Threads, Logger: o.Logger,
		Cluster: o.Cluster, Advertise: o.Advertise, Lease: o.Lease, Spare: o.Spare,
		Checkpoints: plan.Settings{Vault: c.Dir, Keep: c.Keep, From: c.From, Every: max(0, c.Every), EverySteps: c.EverySteps},
	})
	if err != nil {
		return nil, err
	}
	return &Server{s}, nil
}

// Addr returns the address that the server listens on, as host:port.
func (s *Server) Addr() string { return s.server.Addr() }

// Drain closes the server and loses nothing: its shards move to other servers
// or, if there are none, go into a checkpoint. If ctx ends first, the server goes
// on trying. For one that writes no checkpoints it is Close.
func (s *Server) Drain(ctx context.Context) error { return s.server.Drain(ctx) }

// Wait returns once the job is over, with its failure if it has one, or after
// Drain or Close. The server must still be closed.
func (s *Server) Wait() error { return s.server.Wait() }

// Close cuts every connection and frees the parameters, so its job goes back to
// a checkpoint. Closing again does nothing.
func (s *Server) Close() error { return s.server.Close() }
