// Package health answers the probes of a scheduler such as Kubernetes. It tells
// nothing but yes or no, so it may listen anywhere without credentials.
package health

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// Serve answers /healthz for as long as the process runs, and /readyz while ready
// says so. An empty address serves nothing.
func Serve(address string, ready func() bool) (io.Closer, error) {
	if address == "" {
		return io.NopCloser(nil), nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health: %w", err)
	}
	probes := http.NewServeMux()
	probes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	probes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready() {
			fmt.Fprintln(w, "ok")
		} else {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{
		Handler: probes, ErrorLog: log.New(io.Discard, "", 0),
		ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 8 << 10,
	}
	go func() { _ = server.Serve(listener) }() // until Close
	return server, nil
}
