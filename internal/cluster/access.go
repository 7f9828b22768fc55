package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	envUser         = "GRADMESH_ETCD_USER"
	envPassword     = "GRADMESH_ETCD_PASSWORD"
	envPasswordFile = "GRADMESH_ETCD_PASSWORD_FILE"
	envCA           = "GRADMESH_ETCD_CA"
	envCert         = "GRADMESH_ETCD_CERT"
	envKey          = "GRADMESH_ETCD_KEY"

	maxSecretFileBytes = 1 << 20
)

// access is how to get into an etcd.
type access struct {
	dial           func(ctx context.Context, address string) (net.Conn, error)
	transport      credentials.TransportCredentials
	user, password string
	hint           string // for when it hangs up without a word
}

func accessTo(u URL, s wire.Security) (*access, error) {
	a := &access{transport: insecure.NewCredentials()}
	if u.Embedded() {
		a.dial = func(ctx context.Context, address string) (net.Conn, error) { return wire.Dial(ctx, address, s) }
		return a, nil
	}
	a.dial = func(ctx context.Context, address string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", address)
	}
	a.hint = "; if it uses TLS, set $" + envCA + ", and if it is embedded, put @ before the job's name"
	err := a.readUser()
	if err == nil && os.Getenv(envCA)+os.Getenv(envCert)+os.Getenv(envKey) != "" {
		err = a.readTLS()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", param.ErrInvalid, err)
	}
	return a, nil
}

func (a *access) readUser() error {
	a.user, a.password = os.Getenv(envUser), os.Getenv(envPassword)
	if a.password == "" && os.Getenv(envPasswordFile) != "" {
		text, err := readNamedBy(envPasswordFile)
		if err != nil {
			return err
		}
		if a.password = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"); a.password == "" {
			return fmt.Errorf("$%s: the file is empty", envPasswordFile)
		}
	}
	if (a.user == "") != (a.password == "") {
		return fmt.Errorf("$%s and $%s (or $%s) go together", envUser, envPassword, envPasswordFile)
	}
	return nil
}

func (a *access) readTLS() error {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	cert, key := os.Getenv(envCert), os.Getenv(envKey)
	if (cert == "") != (key == "") {
		return fmt.Errorf("$%s and $%s go together", envCert, envKey)
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return fmt.Errorf("$%s and $%s: %w", envCert, envKey, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if path := os.Getenv(envCA); path != "" {
		pem, err := readNamedBy(envCA)
		if err != nil {
			return err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("$%s: %s holds no PEM certificate", envCA, path)
		}
	}
	a.transport = credentials.NewTLS(config)
	a.hint = "; it may not use TLS, or want a certificate in $" + envCert
	return nil
}

func readNamedBy(variable string) ([]byte, error) {
	f, err := os.Open(os.Getenv(variable))
	if err != nil {
		return nil, fmt.Errorf("$%s: %w", variable, err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSecretFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("$%s: %w", variable, err)
	}
	if len(text) > maxSecretFileBytes {
		return nil, fmt.Errorf("$%s: %s has more than %d bytes", variable, f.Name(), maxSecretFileBytes)
	}
	return text, nil
}
