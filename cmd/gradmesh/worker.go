package main

import (
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/train"
)

func workerCommand(threads *int) *cobra.Command {
	var (
		options train.Options
		member  membership
		child   bool
	)
	cmd := &cobra.Command{
		Use:   "worker --cluster URL",
		Short: "Take part in a job that gradmesh train has started, or will",
		Long: `Take part in a job until it is over. The worker reads the job's data itself, at the
same paths. If it sees the job's --out folder too, it can take the lead.

On SIGTERM or Ctrl-C it leaves between two steps, and nothing is lost.`,
		Args: needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if member.Cluster == "" {
				return wrongCallf("worker needs --cluster URL, which gradmesh train prints")
			}
			options.Threads, options.Console = *threads, monitor.New(cmd.ErrOrStderr())
			defer options.Console.Close()
			probes, err := member.apply(&options)
			if err != nil {
				return err
			}
			defer probes.Close()
			if !child {
				return train.Work(cmd.Context(), options)
			}
			// A terminal signals the whole process group, and what follows is for the parent to decide.
			signal.Ignore(os.Interrupt, syscall.SIGHUP, syscall.SIGQUIT)
			options.Console = monitor.New(io.Discard) // its parent keeps only the start, for its last words
			return train.WorkAsChild(cmd.Context(), options, cmd.InOrStdin())
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	member.addTo(f, "listen on `HOST:PORT` for the other workers, should this one lead (default 127.0.0.1:0)")
	f.StringVar(&options.Device, "device", "cpu", deviceUsage)
	f.BoolVar(&child, "child", false, "work for the process that writes to standard input, until that ends")
	f.Lookup("child").Hidden = true
	return cmd
}
