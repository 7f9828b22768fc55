package gradmesh

import (
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"time"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/modelfile"
)

// Checkpoints says where an embedded store keeps its checkpoints.
type Checkpoints struct {
	// Dir is their folder, which only one store may use at a time. Open restores
	// the newest there, if there is any. A damaged one is ErrCorrupt, and the
	// error names the one before it.
	Dir string
	// Keep is how many are kept. The default is 2.
	Keep int
	// From, unless empty, names the one that Open restores instead.
	From string
}

// Checkpoint writes every parameter, with its optimizer's state, as it is once
// this client's pushes are done, and returns when that is whole. Other
// goroutines and clients go on taking steps meanwhile. meta is any JSON to keep
// with it, or nil. Neither an open step's partials nor what has accrued since
// the last exchange is part of it.
//
// The store writes the files: an embedded one to Options.Checkpoints, and
// servers to their own folder.
func (c *Client) Checkpoint(ctx context.Context, meta json.RawMessage) error {
	return c.StartCheckpoint(ctx, meta).Wait()
}

// StartCheckpoint is Checkpoint, but returns as soon as steps may go on. That
// is only after the checkpoint before it is done. Close waits for the call, and
// Flush does not.
func (c *Client) StartCheckpoint(ctx context.Context, meta json.RawMessage) *Call {
	call := c.calls.started("checkpoint", "", pushing)
	call.since = c.calls.block()
	meta, err := modelfile.Compact(meta)
	if err == nil {
		err = c.whileStill(ctx, func() error {
			if !c.calls.enterCheckpoint() {
				return ErrClosed
			}
			c.link.Checkpoint(ctx, meta, (*checkpointEnding)(call))
			return nil
		})
	}
	if err != nil {
		call.finish(0, err)
	}
	return call.release()
}

// Restored describes the checkpoint from which the store last started: the
// highest version among its parameters, and its meta, compacted. ok is false if
// the store started empty.
func (c *Client) Restored() (step uint64, meta json.RawMessage, ok bool) {
	step, meta, ok = c.link.Restored()
	return step, slices.Clone(meta), ok
}

func inspectCheckpoint(dir string) (Info, error) {
	m, err := checkpoint.Inspect(context.Background(), dir, runtime.GOMAXPROCS(0))
	if err != nil {
		return Info{}, failed("inspect", dir, err)
	}
	info := Info{FormatVersion: m.FormatVersion, Step: m.Step, Meta: m.Meta}
	for i := range m.Parameters {
		info.add(&m.Parameters[i])
	}
	return info, nil
}

// enterCheckpoint counts a checkpoint as in progress, unless the client is closed.
func (cs *calls) enterCheckpoint() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.isClosed() {
		return false
	}
	cs.writing++
	return true
}

func (cs *calls) awaitCheckpoints() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	_ = cs.await(context.Background(), func() bool { return cs.writing == 0 }) // each ends with its own context
}

// checkpointEnding is a checkpoint's Call as a link sees it.
type checkpointEnding Call

// Finish implements link.Done.
func (e *checkpointEnding) Finish(err error, waited time.Duration) {
	(*Call)(e).finish(waited, err)
	cs := e.calls
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.writing--
	cs.wake()
}
