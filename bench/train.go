package main

import (
	"context"

	"github.com/gradmesh/gradmesh/internal/etcd"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/train"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// runJob trains as `gradmesh train` does, which embeds an etcd for several processes.
func runJob(ctx context.Context, j *job.Job, o train.Options) (*monitor.Summary, error) {
	if o.Workers > 1 || o.Servers > 0 {
		board, err := etcd.Start("127.0.0.1:0", wire.Security{})
		if err != nil {
			return nil, err
		}
		defer board.Close()
		o.Cluster, o.Hosts = board.URL("job"), true
	}
	return train.Run(ctx, j, o)
}
