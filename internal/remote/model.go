package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Clients save and load one at a time, under a claim. Each leaves a note of what
// it did, from which the next can tell whether the same needs doing again.

// saveTask has one note for all folders: only a client can tell what is in its own.
const saveTask = "save"

func loadTask(m *modelfile.Manifest) string { return "load " + m.Contents() }

// A visit is the write, by whichever client, that answered this client's last Save.
type visit struct {
	dir    string
	ticket uint64
}

// changes returns each server's count of changes to its parameters.
func (l *Link) changes(ctx context.Context) ([]uint64, error) {
	return askEach[uint64](ctx, l.servers, wire.OpChanges, nil)
}

// Save implements link.Link.
func (l *Link) Save(ctx context.Context, dir string, meta json.RawMessage) (m *modelfile.Manifest, err error) {
	defer l.keepBusy()()
	if err := l.awaitDetached(ctx); err != nil {
		return nil, err
	}
	err = l.claimed(ctx, wire.Claim{Task: saveTask}, func(c *claim) error {
		// Counted first, so that a change in mid-save makes the next one write.
		changes, err := l.changes(ctx)
		if err != nil {
			return err
		}
		// A client that asks again gets a new write, as it would if it were alone.
		if last := c.Last; last != nil && slices.Equal(last.Changes, changes) && l.saved != (visit{dir, last.Ticket}) {
			if m = modelfile.Saved(dir, last.Contents, meta); m != nil {
				l.saved = visit{dir, last.Ticket}
				return nil
			}
		}
		names, err := l.names(ctx)
		if err != nil {
			return err
		}
		return l.readAll(ctx, names, func(sources []modelfile.Source) (err error) {
			if m, err = modelfile.Save(ctx, dir, sources, meta, l.options.Threads); err == nil {
				c.notes[saveTask], l.saved = wire.Note{Ticket: c.Ticket, Contents: m.Contents(), Changes: changes}, visit{dir, c.Ticket}
			}
			return err
		})
	})
	if m != nil {
		return m, nil // it is whole, even if the note was lost
	}
	return nil, err
}

// Load implements link.Link.
func (l *Link) Load(ctx context.Context, dir string) (*modelfile.Manifest, error) {
	defer l.keepBusy()()
	m, err := modelfile.ReadManifest(dir)
	if err != nil {
		return nil, err
	}
	err = l.claimed(ctx, wire.Claim{Task: loadTask(m)}, func(c *claim) (err error) {
		// A client that asks again finds the names taken, as it would if it were alone.
		if _, again := l.loaded.Load(m.Contents()); c.Last != nil && !again && len(m.Parameters) > 0 {
			return l.shareLoad(ctx, c)
		}
		m, err = modelfile.Read(ctx, dir, l.options.Threads, func(r param.Record) (modelfile.Sink, error) {
			p, err := l.create(ctx, c, r)
			return func(b *param.Block) error { return p.transfer(ctx, wire.Write, b) }, err
		})
		if err != nil {
			return err
		}
		changes, err := l.changes(ctx)
		c.notes[loadTask(m)] = wire.Note{Ticket: c.Ticket, Contents: m.Contents(), Changes: changes}
		return err
	})
	if err != nil {
		return nil, err
	}
	l.loaded.Store(m.Contents(), nil)
	return m, nil
}

// shareLoad takes another client's load of a model for this one's. Fellow
// workers may have trained it since. But an earlier job's training must not be
// passed off as the saved model.
func (l *Link) shareLoad(ctx context.Context, c *claim) error {
	if !c.Fellow {
		changes, err := l.changes(ctx)
		if err != nil {
			return err
		}
		if !slices.Equal(changes, c.Last.Changes) {
			return fmt.Errorf("%w: an earlier client loaded this model, and the servers' parameters have changed since", param.ErrConflict)
		}
	}
	return nil
}

// keepBusy shows the program as active until the result is called, so that
// others keep waiting for a client that itself waits for its disk.
func (l *Link) keepBusy() (done func()) {
	l.busy.Add(1)
	return func() { l.busy.Add(-1) }
}
