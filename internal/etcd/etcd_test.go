package etcd

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/internal/wire"
)

func running(t *testing.T, s wire.Security, history time.Duration) *Server {
	t.Helper()
	server, err := start("127.0.0.1:0", s, history)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return server
}

func client(t *testing.T, server *Server, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+server.Addr(), append(options, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestStrangersAreRefused(t *testing.T) {
	const token = "0123456789abcdef"
	authority := testnet.NewAuthority()
	anonymous := authority.Mutual()
	anonymous.Certificates = nil
	for _, c := range []struct {
		own       wire.Security
		strangers map[string]wire.Security
	}{
		{wire.Security{Token: token}, map[string]wire.Security{"has none": {}, "wrong token": {Token: token + "!"}}},
		{wire.Security{TLS: authority.Mutual()}, map[string]wire.Security{
			"uses TLS": {}, "certificate required": {TLS: anonymous}, "unknown authority": {TLS: testnet.NewAuthority().Mutual()},
		}},
	} {
		server := running(t, c.own, keepHistory)
		for cause, s := range c.strangers {
			_, err := cluster.Open(t.Context(), server.URL("job"), s, time.Minute)
			if !errors.Is(err, param.ErrDenied) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), server.Addr()) {
				t.Errorf("got %v, want a refusal that says %q", err, cause)
			}
		}
		if _, err := pb.NewKVClient(client(t, server)).Range(t.Context(), &pb.RangeRequest{Key: []byte("k")}); status.Code(err) != codes.Unavailable {
			t.Errorf("a plain client of etcd got %v", err)
		}
		board, err := cluster.Open(t.Context(), server.URL("job"), c.own, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		board.Close()
	}
}

func TestOtherMachinesNeedCredentials(t *testing.T) {
	if _, err := Start("0.0.0.0:0", wire.Security{}); !errors.Is(err, param.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
}

func TestCloseLeavesNothingAndWaitsForNobody(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	server := running(t, wire.Security{}, keepHistory)
	files, _ := os.ReadDir(temporary)
	if len(files) != 1 {
		t.Fatalf("its files are %v", files)
	}
	if info, err := files[0].Info(); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("its folder is %v (%v)", info, err)
	}
	silent, err := net.Dial("tcp", server.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	board, err := cluster.Open(t.Context(), server.URL("job"), wire.Security{}, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer board.Close()
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	if files, _ = os.ReadDir(temporary); len(files) > 0 {
		t.Errorf("it has left %v", files)
	}
}

func TestHistoryIsCompactedAndNobodyAdministers(t *testing.T) {
	server := running(t, wire.Security{}, 100*time.Millisecond)
	conn := client(t, server, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return wire.Dial(ctx, address, wire.Security{})
	}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{}); status.Code(err) != codes.Unimplemented {
		t.Errorf("listing its members: %v", err)
	}
	kv := pb.NewKVClient(conn)
	for {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 10<<10)})
		if err == nil {
			_, err = kv.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Revision: 2})
		}
		if errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func BenchmarkStartAndClose(b *testing.B) {
	for b.Loop() {
		server, err := Start("127.0.0.1:0", wire.Security{})
		if err != nil {
			b.Fatal(err)
		}
		server.Close()
	}
}
