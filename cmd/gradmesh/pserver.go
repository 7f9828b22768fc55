package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/flags"
	"github.com/gradmesh/gradmesh/pserver"
)

func pserverCommand(threads *int) *cobra.Command {
	var (
		f     flags.Server
		child bool
	)
	cmd := &cobra.Command{
		Use:   "pserver",
		Short: "Hold a share of the parameters for clients on the network",
		Args:  needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, level := cmd.Context(), slog.LevelInfo
			if child {
				ctx, level = whileParentLives(ctx, cmd.InOrStdin()), slog.LevelWarn
			}
			s, err := f.Load()
			if err != nil {
				return wrongCall{err}
			}
			server, err := pserver.Listen(f.Address, pserver.Options{
				Token: s.Token, TLS: s.TLS, Insecure: f.Insecure, MaxMemory: f.MaxMemory, Threads: *threads,
				Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level})),
			})
			if errors.Is(err, gradmesh.ErrInvalid) {
				return wrongCall{err}
			} else if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "listening on", server.Addr())
			<-ctx.Done()
			return server.Close()
		},
	}
	f.AddTo(cmd.Flags())
	cmd.Flags().BoolVar(&child, "child", false, "serve until standard input ends")
	cmd.Flags().Lookup("child").Hidden = true
	return cmd
}

// whileParentLives returns a context that ends with a pipe from the parent,
// which the system closes however the parent dies. A terminal signals the whole
// process group, and the parent must be able to wind down against live servers.
func whileParentLives(ctx context.Context, pipe io.Reader) context.Context {
	signal.Ignore(os.Interrupt, syscall.SIGHUP, syscall.SIGQUIT)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, pipe) // a broken pipe has ended too
	}()
	return ctx
}
