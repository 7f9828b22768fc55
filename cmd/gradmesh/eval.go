package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/scorer"
)

func evalCommand(threads *int) *cobra.Command {
	var asJSON bool
	var skipBadRows int
	cmd := &cobra.Command{
		Use:   "eval DIR DATA...",
		Short: "Measure a model on labelled data",
		Args:  needs(2, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			saved, err := scorer.Load(cmd.Context(), args[0], *threads)
			if err != nil {
				return err
			}
			defer saved.Close()
			report, flaws, err := saved.Evaluate(cmd.Context(), args[1:], skipBadRows)
			if err != nil {
				return err
			}
			if reportFlaws(cmd, flaws); !asJSON {
				return monitor.PrintMetrics(cmd.OutOrStdout(), []string{"value"}, &report)
			}
			return printJSON(cmd.OutOrStdout(), monitor.Evaluation{Report: report, Skipped: flaws.Skipped, Cut: flaws.Cut})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	cmd.Flags().IntVar(&skipBadRows, "skip-bad-rows", 0, "skip and count up to `N` bad rows")
	return cmd
}
