package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
)

// serveOnce hands one connection to serve, and returns what that returns.
func serveOnce(t *testing.T, serve func(net.Conn) error) (address string, result <-chan error) {
	t.Helper()
	l, err := Listen("127.0.0.1:0", Security{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	done := make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			defer conn.Close()
			err = serve(conn)
		}
		done <- err
	}()
	return l.Addr().String(), done
}

// accepting serves a handshake and then says "!".
func accepting(s Security) func(net.Conn) error {
	return func(conn net.Conn) error {
		conn, err := Accept(conn, s)
		if err == nil {
			_, err = io.WriteString(conn, "!")
		}
		return err
	}
}

func incurable(err error) bool {
	return errors.Is(err, param.ErrDenied) || errors.Is(err, param.ErrProtocol) || errors.Is(err, param.ErrUnsupported)
}

func TestBothSidesMustAgree(t *testing.T) {
	ours, theirs := testnet.NewAuthority(), testnet.NewAuthority()
	with := func(change func(*tls.Config)) *tls.Config {
		c := ours.Mutual()
		change(c)
		return c
	}
	anonymous := with(func(c *tls.Config) { c.Certificates = nil })
	for name, c := range map[string]struct {
		client, server Security
		refusal        string
	}{
		"nothing":    {},
		"token":      {client: Security{Token: aToken}, server: Security{Token: aToken}},
		"mutual TLS": {client: Security{TLS: ours.Mutual()}, server: Security{TLS: ours.Mutual()}},
		"token in TLS": {
			client: Security{Token: aToken, TLS: anonymous},
			server: Security{Token: aToken, TLS: with(func(c *tls.Config) { c.ClientAuth = tls.NoClientCert })},
		},
		"wrong token":           {Security{Token: aToken + "b"}, Security{Token: aToken}, "wrong token"},
		"insecure with a token": {Security{Token: aToken + "b"}, Security{Token: aToken, Insecure: true}, "wrong token"},
		"client without token":  {Security{}, Security{Token: aToken}, "the client has none"},
		"server without token":  {Security{Token: aToken}, Security{}, "the server has none"},
		"client without TLS":    {Security{}, Security{TLS: ours.Mutual()}, "the server uses TLS"},
		"server without TLS":    {Security{TLS: ours.Mutual()}, Security{}, "the client uses TLS"},
		"no certificate":        {Security{TLS: anonymous}, Security{TLS: ours.Mutual()}, "certificate"},
		"foreign server":        {Security{TLS: ours.Mutual()}, Security{TLS: theirs.Mutual()}, "certificate"},
		"foreign client": {
			Security{TLS: with(func(c *tls.Config) { c.Certificates = theirs.Mutual().Certificates })},
			Security{TLS: ours.Mutual()}, "certificate",
		},
		"another name": {
			Security{TLS: with(func(c *tls.Config) { c.ServerName = "elsewhere" })},
			Security{TLS: ours.Mutual()}, "certificate",
		},
	} {
		t.Run(name, func(t *testing.T) {
			address, served := serveOnce(t, accepting(c.server))
			conn, err := Dial(t.Context(), address, c.client)
			if c.refusal != "" {
				for _, err := range []error{err, <-served} {
					if !errors.Is(err, param.ErrDenied) || !strings.Contains(err.Error(), c.refusal) {
						t.Errorf("got %v, want a denial with %q", err, c.refusal)
					}
				}
				return
			}
			if err := errors.Join(err, <-served); err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if _, plain := conn.(*net.TCPConn); plain != (c.client.TLS == nil) {
				t.Errorf("the connection is a %T", conn)
			}
			if got, _ := io.ReadAll(conn); string(got) != "!" {
				t.Errorf("after the handshake came %q", got)
			}
		})
	}
}

// A recorder keeps what passes through a connection, and cuts it after reading limit bytes.
type recorder struct {
	net.Conn
	limit         int
	read, written bytes.Buffer
}

func (r *recorder) Read(p []byte) (int, error) {
	if r.read.Len() == r.limit {
		r.Close()
	}
	n, err := r.Conn.Read(p[:min(len(p), max(r.limit-r.read.Len(), 1))])
	r.read.Write(p[:n])
	return n, err
}

func (r *recorder) Write(p []byte) (int, error) {
	r.written.Write(p)
	return r.Conn.Write(p)
}

// record runs a handshake as the server sees it.
func record(t *testing.T, s Security, limit int) (r *recorder, client, server error) {
	r = &recorder{limit: limit}
	address, served := serveOnce(t, func(conn net.Conn) error {
		r.Conn = conn
		_, err := Accept(r, s)
		return err
	})
	conn, err := Dial(t.Context(), address, s)
	if err == nil {
		defer conn.Close()
	}
	return r, err, <-served
}

// against plays a script to each side in turn, and returns what they make of it.
func against(t *testing.T, s Security, toClient, toServer []byte) (client, server error) {
	play := func(conn net.Conn, script []byte) error {
		_, err := conn.Write(script)
		_, _ = io.Copy(io.Discard, conn)
		return err
	}
	address, _ := serveOnce(t, func(conn net.Conn) error { return play(conn, toClient) })
	_, client = Dial(t.Context(), address, s)

	address, served := serveOnce(t, accepting(s))
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := play(conn, toServer); err != nil {
		t.Fatal(err)
	}
	return client, <-served
}

func TestARecordingHoldsNoTokenAndCannotBeReplayed(t *testing.T) {
	s := Security{Token: aToken}
	r, client, server := record(t, s, 1<<20)
	if err := errors.Join(client, server); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(r.read.String()+r.written.String(), aToken) {
		t.Error("the token was sent")
	}
	client, server = against(t, s, r.written.Bytes(), r.read.Bytes())
	if !errors.Is(client, param.ErrDenied) || !errors.Is(server, param.ErrDenied) {
		t.Errorf("the client says %v and the server %v", client, server)
	}
}

func TestAClientRefusesItsOwnProof(t *testing.T) {
	address, _ := serveOnce(t, func(conn net.Conn) error {
		h := handshake{Security: Security{Token: "some other token"}, side: serverSide, conn: conn}
		if err := errors.Join(h.greet(), h.write(h.nonce())); err != nil {
			return err
		}
		answer, err := h.read(nonceBytes + proofBytes)
		if err != nil {
			return err
		}
		return h.write(answer[nonceBytes:])
	})
	if _, err := Dial(t.Context(), address, Security{Token: aToken}); !errors.Is(err, param.ErrDenied) {
		t.Errorf("got %v", err)
	}
}

func TestAProofDoesNotCrossTLSSessions(t *testing.T) {
	s := Security{Token: aToken, TLS: testnet.NewAuthority().Mutual()}
	address, served := serveOnce(t, accepting(s))
	relay, _ := serveOnce(t, func(conn net.Conn) error {
		onward, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer onward.Close()
		certified := Security{Token: "some other token", TLS: s.TLS}
		in := handshake{Security: certified, side: serverSide, conn: conn}
		out := handshake{Security: certified, side: clientSide, conn: onward, host: "127.0.0.1"}
		if err := errors.Join(in.greet(), in.encrypt(), out.greet(), out.encrypt()); err != nil {
			return err
		}
		go func() { _, _ = io.Copy(out.conn, in.conn) }()
		_, err = io.Copy(in.conn, out.conn)
		return err
	})
	_, err := Dial(t.Context(), relay, s)
	for _, err := range []error{err, <-served} {
		if !errors.Is(err, errWrongToken) {
			t.Errorf("got %v", err)
		}
	}
}

func TestStrangersAreNamed(t *testing.T) {
	for _, c := range []struct {
		toClient, toServer string
		want               error
	}{
		{"HTTP/1.1 400 Bad Request\r\n", "GET / HTTP/1.1\r\n", param.ErrProtocol},
		{"?", "GRAB", param.ErrProtocol},
		{"GRADMESH\x01\x00c\x00", "GRADMESH\x01\x00s\x00", param.ErrProtocol}, // an echo
		{"GRADMESH\x02\x00s\x00", "GRADMESH\x02\x00c\x00", param.ErrUnsupported},
	} {
		client, server := against(t, Security{}, []byte(c.toClient), []byte(c.toServer))
		if !errors.Is(client, c.want) || !errors.Is(server, c.want) {
			t.Errorf("%q: the client says %v and the server %v; want %v", c.toServer, client, server, c.want)
		}
	}
}

func TestACutIsWorthAnotherAttempt(t *testing.T) {
	for stride, s := range map[int]Security{1: {Token: aToken}, 37: {Token: aToken, TLS: testnet.NewAuthority().Mutual()}} {
		for limit := 0; ; limit += stride {
			r, client, server := record(t, s, limit)
			if incurable(client) || incurable(server) || (client == nil) != (server == nil) {
				t.Fatalf("cut after %d bytes: the client says %v and the server %v", limit, client, server)
			}
			if client == nil {
				if r.read.Len() < greetingBytes+nonceBytes+proofBytes {
					t.Errorf("accepted after %d bytes", r.read.Len())
				}
				break
			}
		}
	}
}

func TestSilenceEndsAHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := net.Pipe()
		if _, err := Accept(conn, Security{}); !errors.Is(err, os.ErrDeadlineExceeded) || incurable(err) {
			t.Errorf("the server says %v", err)
		}
	})

	ctx, cancel := context.WithCancel(t.Context())
	address, _ := serveOnce(t, func(conn net.Conn) error {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
		_, err := io.Copy(io.Discard, conn)
		return err
	})
	if _, err := Dial(ctx, address, Security{}); !errors.Is(err, context.Canceled) {
		t.Errorf("the client says %v", err)
	}
}
