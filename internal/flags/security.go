// Package flags is the parts of the command line that several commands share.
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
type Security struct{ TokenFile, Cert, Key, CA string }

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
	file(&f.TokenFile, "token-file", "read the shared token from `FILE` (default: $GRADMESH_TOKEN or $GRADMESH_TOKEN_FILE)")
	file(&f.Cert, "tls-cert", "use TLS, and present the certificate in `FILE`")
	file(&f.Key, "tls-key", "read the certificate's key from `FILE`")
	file(&f.CA, "tls-ca", "use TLS, and require of peers a certificate from an authority in `FILE`")
}

// Load reads the files. Without one for the token, it looks in the environment.
func (f *Security) Load() (wire.Security, error) {
	s, err := f.LoadFiles()
	if err == nil && f.TokenFile == "" {
		s.Token, err = wire.TokenFromEnvironment()
	}
	return s, err
}

// LoadFiles reads only the files.
func (f *Security) LoadFiles() (s wire.Security, err error) {
	if f.TokenFile != "" {
		s.Token, err = wire.ReadToken(f.TokenFile)
	}
	if err == nil && f.Cert+f.Key+f.CA != "" {
		s.TLS, err = f.loadTLS()
	}
	return s, err
}

// loadTLS returns settings that serve either side.
func (f *Security) loadTLS() (*tls.Config, error) {
	config := &tls.Config{}
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	if f.Cert != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", f.CA)
		}
		config.RootCAs, config.ClientCAs, config.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	}
	return config, nil
}
