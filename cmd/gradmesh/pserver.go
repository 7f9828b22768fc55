package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh/internal/server"
)

func pserverCommand(threads *int) *cobra.Command {
	var c server.Command
	cmd := &cobra.Command{
		Use:   "pserver",
		Short: "Hold a share of the parameters for clients on the network",
		Args:  needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := c.Run(cmd.Context(), *threads, cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if _, wrong := errors.AsType[server.WrongCall](err); wrong {
				return wrongCall{err}
			}
			return err
		},
	}
	c.AddTo(cmd.Flags())
	return cmd
}
