// Package flags is the part of the command line that `gradmesh` shares with a
// user's own server.
package flags

import "github.com/spf13/pflag"

// Server is the flags of a server.
type Server struct {
	Security
	Address   string
	Insecure  bool
	MaxMemory int64
}

// AddTo defines the flags.
func (s *Server) AddTo(flags *pflag.FlagSet) {
	flags.StringVar(&s.Address, "listen", "127.0.0.1:3000", "listen on `HOST:PORT`; port 0 picks a free one")
	s.Security.AddTo(flags)
	flags.BoolVar(&s.Insecure, "insecure", false, "allow an address other than loopback with neither a token nor mutual TLS")
	flags.Var((*Size)(&s.MaxMemory), "max-memory", "refuse parameters and new rows past `SIZE`, such as 8GiB (default: no limit)")
}
