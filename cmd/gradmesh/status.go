package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/flags"
	"github.com/gradmesh/gradmesh/internal/monitor"
)

func statusCommand() *cobra.Command {
	var (
		security flags.Security
		timeout  time.Duration
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "status HOST:PORT[,HOST:PORT...]|etcd://HOST:PORT/JOB",
		Short: "Show how a job is doing, and where the time and the bytes of its servers and workers have gone",
		Args:  needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout <= 0 {
				return wrongCallf("--timeout must be positive, not %v", timeout)
			}
			s, err := security.Load()
			if err != nil {
				return wrongCall{err}
			}
			report, err := gradmesh.ReadStatus(cmd.Context(), args[0], gradmesh.Options{Token: s.Token, TLS: s.TLS, Timeout: timeout})
			if errors.Is(err, gradmesh.ErrInvalid) {
				return wrongCall{err}
			} else if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), report)
			}
			return monitor.PrintStatus(cmd.OutOrStdout(), report)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	cmd.Flags().DurationVar(&timeout, "timeout", 3*time.Second, "give up on a server after `DURATION`")
	security.AddTo(cmd.Flags())
	return cmd
}
