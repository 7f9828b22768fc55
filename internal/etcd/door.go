package etcd

import (
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gradmesh/gradmesh/internal/wire"
)

// A door puts the servers' handshake before gRPC's.
type door struct {
	credentials.TransportCredentials // what follows needs none of its own
	open                             context.Context
	security                         wire.Security
}

func newDoor(open context.Context, s wire.Security) door {
	return door{insecure.NewCredentials(), open, s}
}

func (d door) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// Stopping waits for handshakes, so a silent caller could hold it up.
	defer context.AfterFunc(d.open, func() { raw.Close() })()
	conn, err := wire.Accept(raw, d.security)
	if err != nil {
		return nil, nil, err
	}
	return d.TransportCredentials.ServerHandshake(conn)
}

func (d door) Clone() credentials.TransportCredentials { return d }
