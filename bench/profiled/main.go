// Command profiled is `gradmesh pserver` under the CPU profiler. It writes the
// file that it is given when it is told to terminate.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"github.com/gradmesh/gradmesh/pserver"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: profiled FILE")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal("profiled: ", err)
	}
}

func run(path string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	server, err := pserver.Listen("127.0.0.1:0", pserver.Options{})
	if err != nil {
		return err
	}
	fmt.Println("listening on", server.Addr())
	<-ctx.Done()
	pprof.StopCPUProfile()
	return errors.Join(file.Close(), server.Close())
}
