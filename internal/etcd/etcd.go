// Package etcd runs the etcd that a job embeds when it is given none: one member,
// whose data lasts as long as it runs. Package cluster is its client.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3compactor"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/features"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/grpclog"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	keepHistory  = 10 * time.Second
	startTimeout = time.Minute
)

func init() {
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	wal.SegmentSizeBytes = 4 << 20 // two are reserved on the disk at all times
}

// A Server is a running etcd.
type Server struct {
	address string
	close   func() error
}

// Start listens on an address by the rules of wire.Listen, and admits only those
// whom wire.Accept does.
func Start(address string, s wire.Security) (*Server, error) {
	return start(address, s, keepHistory)
}

func start(address string, s wire.Security, history time.Duration) (*Server, error) {
	listener, err := wire.Listen(address, s)
	if err != nil {
		return nil, err
	}
	dir, member, err := startMember(history)
	if err != nil {
		listener.Close()
		return nil, fmt.Errorf("start the embedded etcd: %w", err)
	}
	open, shut := context.WithCancel(context.Background())
	// Nobody can add members or users, or copy the database: those services are left out.
	rpc := grpc.NewServer(grpc.Creds(newDoor(open, s)), grpc.WaitForHandlers(true))
	pb.RegisterKVServer(rpc, v3rpc.NewQuotaKVServer(member))
	pb.RegisterWatchServer(rpc, v3rpc.NewWatchServer(member))
	pb.RegisterLeaseServer(rpc, v3rpc.NewQuotaLeaseServer(member))
	go func() { _ = rpc.Serve(listener) }() // until Stop
	return &Server{reachable(listener.Addr().(*net.TCPAddr)), sync.OnceValue(func() error {
		shut()
		rpc.Stop()
		listener.Close() // in case Serve has not begun
		member.HardStop()
		return os.RemoveAll(dir)
	})}, nil
}

// startMember returns once the member has elected itself.
func startMember(history time.Duration) (string, *etcdserver.EtcdServer, error) {
	dir, err := os.MkdirTemp("", "gradmesh-etcd-")
	if err != nil {
		return "", nil, err
	}
	member, err := etcdserver.NewServer(settings(dir, history))
	if err == nil {
		member.Start()
		select {
		case <-member.ReadyNotify():
			return dir, member, nil
		case <-time.After(startTimeout):
			member.HardStop()
			err = fmt.Errorf("it is not ready after %v", startTimeout)
		}
	}
	return "", nil, errors.Join(err, os.RemoveAll(dir))
}

func settings(dir string, history time.Duration) config.ServerConfig {
	const name = "gradmesh"
	// A member must have an address for its peers. Nothing listens there, and nothing calls it.
	peers := types.URLs{url.URL{Scheme: "http", Host: "127.0.0.1:0"}}
	// When etcd ends the process, as it does if its disk is full, it may say why.
	lastWords := zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message"}), os.Stderr, zap.PanicLevel)
	logger := zap.New(lastWords).Named("the embedded etcd in " + dir + ":")
	return config.ServerConfig{
		Name: name, DataDir: dir, Logger: logger,
		NewCluster: true, PeerURLs: peers, InitialPeerURLsMap: types.URLsMap{name: peers},
		TickMs: 40, ElectionTicks: 2,
		UnsafeNoFsync: true, // it is never restarted

		AutoCompactionMode: v3compactor.ModePeriodic, AutoCompactionRetention: history,
		SnapshotCount: 200, SnapshotCatchUpEntries: 10, MaxSnapFiles: 1, MaxWALFiles: 1,
		QuotaBackendBytes: 1 << 30, MaxRequestBytes: cluster.MaxBytes * 3 / 2, MaxTxnOps: 128,

		AuthToken: "simple", BcryptCost: 10,
		WarningApplyDuration: time.Hour, WarningUnaryRequestDuration: time.Hour,
		V2Deprecation:     config.V2DeprDefault,
		ServerFeatureGate: features.NewDefaultServerFeatureGate(name, logger),
	}
}

// reachable replaces an unspecified host by one of this machine's addresses.
func reachable(listen *net.TCPAddr) string {
	at := *listen
	if !at.IP.IsUnspecified() {
		return at.String()
	}
	at.IP = net.IPv4(127, 0, 0, 1)
	interfaces, _ := net.Interfaces() // without any, loopback is left
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		for _, a := range addresses {
			own, ok := a.(*net.IPNet)
			if ok && i.Flags&net.FlagRunning != 0 && own.IP.IsGlobalUnicast() && (at.IP.IsLoopback() || at.IP.To4() == nil && own.IP.To4() != nil) {
				at.IP = own.IP
			}
		}
	}
	return at.String()
}

// Addr returns where it can be reached. If it listens on every interface, that
// is the first address that is not loopback's, IPv4 before IPv6.
func (s *Server) Addr() string { return s.address }

// URL returns what cluster.Open takes for a job.
func (s *Server) URL(job string) string {
	return cluster.URL{Endpoints: []string{s.address}, Job: "@" + job}.String()
}

// Close stops it, and removes its files.
func (s *Server) Close() error { return s.close() }
