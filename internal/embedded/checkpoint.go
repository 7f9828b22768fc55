package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// Checkpoints is gradmesh.Checkpoints.
type Checkpoints struct {
	Dir  string
	Keep int
	From string
}

// checkpoints is a store's vault, and what it knows to be there.
type checkpoints struct {
	vault    vault.Vault
	keep     int
	restored *checkpoint.Manifest // nil if the store started empty

	// turn is full while one is being written, and guards the rest.
	turn     chan struct{}
	whole    []plan.Checkpoint // that the store's contents descend from, the newest last
	attempts uint64
}

func (l *Link) restore(ctx context.Context, o Checkpoints) error {
	v, err := vault.Open(ctx, o.Dir)
	if err != nil {
		return err
	}
	c := &checkpoints{vault: v, keep: cmp.Or(o.Keep, 2), turn: make(chan struct{}, 1)}
	l.checkpoints = c
	if c.whole, c.attempts, err = checkpoint.List(ctx, v); err != nil {
		return err
	}
	if o.From != "" {
		i := slices.IndexFunc(c.whole, func(c plan.Checkpoint) bool { return c.Name == o.From })
		if c.whole = c.whole[:i+1]; i < 0 {
			return fmt.Errorf("%w: %s has no checkpoint %q", param.ErrNotFound, v, o.From)
		}
	}
	last := len(c.whole) - 1
	if last < 0 {
		return nil
	}
	var stored map[string]*store.Param
	if c.restored, err = checkpoint.Read(ctx, v, c.whole[last].Name); err == nil {
		stored, err = l.store.Restore(ctx, v, c.restored, nil)
	}
	if errors.Is(err, param.ErrCorrupt) && last > 0 {
		err = fmt.Errorf("%w; %s", err, plan.Offer(c.whole[last-1]))
	}
	if err != nil {
		return fmt.Errorf("restore from %s: %w", v, err)
	}
	for _, r := range c.restored.Parameters {
		l.params[r.Name] = newParameter(r, stored[r.Name])
	}
	l.initialised.Store(c.restored.Initialised)
	return nil
}

// Restored implements link.Link.
func (l *Link) Restored() (step uint64, meta json.RawMessage, ok bool) {
	if c := l.checkpoints; c != nil && c.restored != nil {
		return c.restored.Step, c.restored.Meta, true
	}
	return 0, nil, false
}

// Checkpoint implements link.Link. One that finds another in progress waits for it.
func (l *Link) Checkpoint(ctx context.Context, meta json.RawMessage, done link.Done) {
	c := l.checkpoints
	if c == nil {
		done.Finish(fmt.Errorf("%w: the store has no folder for checkpoints", param.ErrUnsupported), 0)
		return
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		done.Finish(ctx.Err(), 0)
		return
	}
	// Read first, so that a store which is initialised has all of its parameters in the cut.
	header := checkpoint.Header{Initialised: l.initialised.Load(), Meta: meta}
	cut, err := l.pinAll()
	if err != nil {
		cut.release()
		<-c.turn
		done.Finish(err, 0)
		return
	}
	go func() {
		err := c.write(ctx, cut, header, l.threads)
		<-c.turn
		done.Finish(err, 0)
	}()
}

// A cut is every parameter, pinned.
type cut struct {
	pins    []*store.Pin
	sources []checkpoint.Source
	step    uint64
}

func (l *Link) pinAll() (c cut, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.params == nil {
		return c, param.ErrClosed
	}
	for name, p := range l.params {
		pin, err := p.part.Pin()
		if err != nil {
			return c, fmt.Errorf("parameter %q: %w", name, err)
		}
		c.pins, c.sources, c.step = append(c.pins, pin), append(c.sources, p.stored.Pinned([]*store.Pin{pin})), max(c.step, pin.Version())
	}
	return c, nil
}

func (c cut) release() {
	for _, pin := range c.pins {
		pin.Release()
	}
}

func (c *checkpoints) write(ctx context.Context, cut cut, h checkpoint.Header, threads int) error {
	c.attempts++
	name := plan.Name(c.attempts, cut.step)
	written, err := checkpoint.Write(ctx, c.vault, name, param.Whole, cut.sources, threads)
	if cut.release(); err != nil {
		return err
	}
	if h.Job, err = checkpoint.Owner(ctx, c.vault); err != nil {
		return err
	}
	if _, err := checkpoint.Commit(ctx, c.vault, name, h, []json.RawMessage{written}); err != nil {
		return err
	}
	c.whole = append(c.whole[max(0, len(c.whole)+1-c.keep):], plan.Checkpoint{Name: name, Number: c.attempts, Step: cut.step})
	if err := checkpoint.Prune(ctx, c.vault, c.whole); err != nil {
		return fmt.Errorf("%s is whole, but older ones were not removed: %w", name, err)
	}
	return nil
}
