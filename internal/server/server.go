// Package server puts a server together: a listener, a hub and, for one that
// writes checkpoints or is in a cluster, a keeper. Package pserver is its public face.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/hub"
	"github.com/gradmesh/gradmesh/internal/keeper"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Options are a server's settings, as package pserver describes them.
type Options struct {
	Address   string
	Security  wire.Security
	MaxMemory int64
	Threads   int
	Logger    *slog.Logger

	Cluster, Advertise string
	Lease              time.Duration
	Spare              bool
	Checkpoints        plan.Settings // of which Vault, Keep, From, Every and EverySteps count
}

const (
	maxThreads = 4096
	maxKeep    = 1000
	// maxConnections is four for each worker of the largest job. More wait to be accepted.
	maxConnections = 4 * wire.MaxWorkers
	// etcdTimeout is how long a server that starts waits for etcd, which may be starting too.
	etcdTimeout = time.Minute
)

func (o *Options) resolve() (err error) {
	c := &o.Checkpoints
	o.Threads, c.Keep = cmp.Or(o.Threads, runtime.GOMAXPROCS(0)), cmp.Or(c.Keep, 2)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Address == "" && o.Cluster != "" {
		o.Address = "127.0.0.1:0"
	}
	o.Address = cmp.Or(o.Address, "127.0.0.1:3000")
	switch {
	case o.Threads < 1 || o.Threads > maxThreads:
		return fmt.Errorf("%w: threads is %d; want 1 to %d", param.ErrInvalid, o.Threads, maxThreads)
	case o.MaxMemory < 0:
		return fmt.Errorf("%w: the most memory is %d bytes; want 0, for no limit, or more", param.ErrInvalid, o.MaxMemory)
	case c.Keep < 1 || c.Keep > maxKeep:
		return fmt.Errorf("%w: %d checkpoints are to be kept; want 1 to %d", param.ErrInvalid, c.Keep, maxKeep)
	case o.Lease != 0 && (o.Lease < cluster.MinLease || o.Lease > cluster.MaxLease):
		return fmt.Errorf("%w: the lease is %v; want from %v to a year", param.ErrInvalid, o.Lease, cluster.MinLease)
	case o.Cluster == "" && (o.Spare || o.Advertise != ""):
		return fmt.Errorf("%w: only a server in a cluster can be a spare, or advertise a host", param.ErrInvalid)
	case c.Vault == "" && c.From != "":
		return fmt.Errorf("%w: there is no folder of checkpoints in which to find %q", param.ErrInvalid, c.From)
	case c.Vault != "" && !vault.IsURL(c.Vault):
		c.Vault, err = filepath.Abs(c.Vault) // other servers start elsewhere
	}
	return err
}

// A Server serves from Listen until Close, or until its job ends.
type Server struct {
	options  Options
	listener net.Listener
	host     *hub.Host
	board    *cluster.Board // nil, as is keeper, for a server without checkpoints
	keeper   *keeper.Keeper

	life  context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
	close func() error
}

// Listen starts a server. ctx bounds only its joining a job.
func Listen(ctx context.Context, o Options) (s *Server, err error) {
	if err := o.resolve(); err != nil {
		return nil, err
	}
	s = &Server{options: o}
	if s.listener, err = wire.Listen(o.Address, o.Security); err != nil {
		return nil, err
	}
	store := hub.Options{Threads: o.Threads, MaxMemory: o.MaxMemory, Logger: o.Logger}
	if o.Cluster == "" && o.Checkpoints.Vault == "" {
		s.host = hub.New(store)
	} else if err := s.join(ctx, store); err != nil {
		return nil, errors.Join(err, s.listener.Close())
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.close = sync.OnceValue(s.shutDown)
	s.tasks.Go(s.accept)
	return s, nil
}

func (s *Server) join(ctx context.Context, store hub.Options) (err error) {
	o := &s.options
	k := keeper.Options{Hub: store, Address: s.Addr(), Lease: o.Lease, Spare: o.Spare, Settings: o.Checkpoints}
	if o.Cluster == "" {
		s.board = cluster.InMemory()
	} else {
		url, err := cluster.Parse(o.Cluster)
		if err != nil {
			return err
		}
		if k.Address, err = cluster.Advertise(s.listener.Addr(), o.Advertise, url); err != nil {
			return err
		}
		if s.board, err = cluster.Open(ctx, o.Cluster, o.Security, etcdTimeout); err != nil {
			return err
		}
		k.Job = url.Job
	}
	k.Board = s.board
	if s.keeper, err = keeper.Start(ctx, k); err != nil {
		return errors.Join(err, s.board.Close())
	}
	s.host = s.keeper.Host
	return nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Drain closes the server once its shards are elsewhere, or in a checkpoint.
func (s *Server) Drain(ctx context.Context) error {
	if s.keeper != nil {
		if err := s.keeper.Drain(ctx); err != nil {
			return err
		}
	}
	return s.Close()
}

// Wait returns once the job is over, the server has drained, or it is being closed.
func (s *Server) Wait() error {
	if s.keeper != nil {
		return s.keeper.Wait()
	}
	<-s.life.Done()
	return nil
}

// Close cuts every connection and frees the parameters.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.stop()
	s.host.Stop()
	err := s.listener.Close()
	if s.keeper != nil {
		s.keeper.Close()
		err = errors.Join(err, s.board.Close())
	}
	s.tasks.Wait()
	s.host.Close()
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
			s.options.Logger.Warn("cannot accept a connection", "error", err)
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
	defer context.AfterFunc(s.life, func() { _ = conn.Close() })()
	admitted, err := wire.Accept(conn, s.options.Security)
	switch {
	case err == nil:
		s.host.Serve(admitted)
	case wire.IsVerdict(err):
		s.options.Logger.Warn("refused a connection", "from", conn.RemoteAddr(), "error", err)
	}
}
