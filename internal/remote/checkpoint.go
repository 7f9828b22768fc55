package remote

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Checkpoint implements link.Link.
func (l *Link) Checkpoint(ctx context.Context, meta json.RawMessage, done link.Done) {
	if written, err := l.Pin(ctx, meta); err != nil {
		done.Finish(err, 0)
	} else {
		go func() { done.Finish(written(), 0) }()
	}
}

// Pin asks the servers for a checkpoint, and returns once steps may go on. written waits until it is whole.
func (l *Link) Pin(ctx context.Context, meta json.RawMessage) (written func() error, err error) {
	const mostMeta = wire.MaxMessageBytes / 4 // it goes on the cluster's board too
	if l.options.Generation == 0 {
		return nil, fmt.Errorf("%w: these servers keep no checkpoints; start a lone one with --checkpoint-dir, or several with --cluster as well",
			param.ErrUnsupported)
	} else if len(meta) > mostMeta {
		return nil, fmt.Errorf("%w: %d bytes of meta; servers take %d", param.ErrLimit, len(meta), mostMeta)
	}
	defer l.keepBusy()()
	if err := l.awaitDetached(ctx); err != nil {
		return nil, err
	}
	m := wire.Checkpoint{ID: rand.Text(), Meta: meta}
	if m.Changes, err = l.changes(ctx); err != nil {
		return nil, err
	}
	if err := tellEach(ctx, l.servers[:1], wire.OpCheckpoint, m); err != nil {
		return nil, err
	}
	return func() error {
		defer l.keepBusy()()
		return tellEach(ctx, l.servers[:1], wire.OpCheckpointed, m)
	}, nil
}

// Restored implements link.Link. It asks the first server, and knows of none if that does not answer.
func (l *Link) Restored() (step uint64, meta json.RawMessage, ok bool) {
	if l.options.Generation == 0 {
		return 0, nil, false
	}
	ctx, cancel := context.WithTimeout(l.broken, l.options.Timeout)
	defer cancel()
	s, _ := Standing(ctx, l.servers[0].address, wire.Await{After: l.options.Generation - 1}, l.options, nil)
	return s.Step, s.Meta, s.Restored
}
