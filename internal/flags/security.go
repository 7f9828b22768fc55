package flags

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/gradmesh/gradmesh/internal/wire"
)

// Security is the flags that are the same for a server and its clients. None
// takes the token itself, as every user of a machine can read a command line.
type Security struct{ tokenFile, cert, key, ca string }

// AddTo defines the flags.
func (f *Security) AddTo(flags *pflag.FlagSet) {
	file := func(path *string, name, usage string) {
		flags.Func(name, usage, func(value string) error {
			// An unset shell variable must not switch a safeguard off.
			if *path = value; value == "" {
				return errors.New("the path is empty")
			}
			return nil
		})
	}
	file(&f.tokenFile, "token-file", "read the shared token from `FILE` (default: $GRADMESH_TOKEN or $GRADMESH_TOKEN_FILE)")
	file(&f.cert, "tls-cert", "use TLS, and present the certificate in `FILE`")
	file(&f.key, "tls-key", "read the certificate's key from `FILE`")
	file(&f.ca, "tls-ca", "use TLS, and require of peers a certificate from an authority in `FILE`")
}

// Load reads the files.
func (f *Security) Load() (s wire.Security, err error) {
	if f.tokenFile != "" {
		s.Token, err = wire.ReadToken(f.tokenFile)
	} else {
		s.Token, err = wire.TokenFromEnvironment()
	}
	if err == nil && f.cert+f.key+f.ca != "" {
		s.TLS, err = f.loadTLS()
	}
	return s, err
}

// loadTLS returns settings that serve either side.
func (f *Security) loadTLS() (*tls.Config, error) {
	config := &tls.Config{}
	if (f.cert == "") != (f.key == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", f.ca)
		}
		config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	}
	return config, nil
}
