package remote

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
)

// Checkpoint implements link.Link.
func (l *Link) Checkpoint(_ context.Context, _ json.RawMessage, done link.Done) {
	done.Finish(fmt.Errorf("%w: these servers keep no checkpoints", param.ErrUnsupported), 0)
}

// Restored implements link.Link.
func (l *Link) Restored() (step uint64, meta json.RawMessage, ok bool) { return 0, nil, false }
