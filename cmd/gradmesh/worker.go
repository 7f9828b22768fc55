package main

import (
	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh/internal/train"
)

func workerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "worker",
		Short:  "Work for the gradmesh train that started this process",
		Hidden: true,
		Args:   needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return train.Work(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
