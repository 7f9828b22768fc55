package keeper

import (
	"context"
	"errors"
	"time"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/hub"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A duty is one for a certain plan.
type duty struct {
	plan.Duty
	generation, attempt uint64
}

// act does what a view asks, until there is nothing left or something to wait for.
func (t *term) act(ctx context.Context, v *cluster.View) {
	p, r := &v.Plan, &t.member.Report
	for {
		d := duty{Duty: p.Duty(t.id, r), generation: p.Generation}
		if p.Attempt != nil {
			d.attempt = p.Attempt.Number
		}
		if d == t.work.purpose {
			return
		}
		switch t.work.cancel(); d.Duty {
		case plan.Rest:
			if p.Phase == plan.Running && r.Generation == p.Generation {
				t.stand(p)
			}
			return
		case plan.Discard:
			t.discard()
			t.log.Info("holds no shards", "generation", p.Generation)
		case plan.Fence:
			t.fenceFor(p)
		case plan.Restore:
			t.restore(ctx, d, v)
		case plan.Resume:
			t.resume(v)
		case plan.Hold:
			t.stand(p)
			t.startHold(p)
		case plan.Cut:
			t.cut(ctx, d, p.Attempt)
		case plan.Write:
			t.write(ctx, d, p)
		case plan.Release:
			t.release()
			r.Progress = plan.Progress{}
		}
	}
}

// fence stops serving, and leaves the parameters in t.contents.
func (t *term) fence() {
	t.setStanding(nil)
	if t.hold != nil {
		t.hold.Unpin()
	}
	if c := t.Host.Fence(); c != nil {
		t.contents = c
	}
	t.takeAsks(0)
	t.hold, t.lapse = nil, nil
}

func (t *term) discard() {
	t.fence()
	t.contents.Free()
	t.contents, t.member.Report = nil, plan.Report{}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.saved = nil
}

func (t *term) fenceFor(p *plan.Plan) {
	t.fence()
	r := plan.Report{Generation: p.Generation, Phase: plan.Fencing, Restores: t.member.Report.Restores}
	if t.contents != nil {
		r.Versions, r.CanRewind = t.contents.Versions()
		r.Clean, r.Since = t.isSaved(p, t.Host.Tally()), p.Newest().Name
	}
	t.member.Report = r
	t.log.Info("fenced", "generation", p.Generation, "lowest", r.Versions.Lowest, "highest", r.Versions.Highest)
}

func (t *term) restore(ctx context.Context, d duty, v *cluster.View) {
	p := &v.Plan
	t.discard()
	share, before, stopped := param.ShareOf(p.Place(t.id), len(p.Servers)), t.restored, make(chan struct{})
	t.restored = stopped
	t.work.start(ctx, &t.tasks, d, func(ctx context.Context) func(bool) {
		began := time.Now()
		contents, origin, err := t.read(ctx, before, p.From, share)
		return func(wanted bool) {
			defer close(stopped)
			switch {
			case !wanted:
				contents.Free()
			case err != nil:
				t.log.Error("cannot restore", "generation", p.Generation, "from", p.From, "error", err)
				t.failStart(p, err)
			default:
				t.mu.Lock()
				t.saved = map[string]uint64{p.From: t.Host.Tally()}
				t.mu.Unlock()
				if t.contents, t.origin = contents, origin; p.From != "" {
					t.log.Info("restored", "generation", p.Generation, "from", p.From, "took", since(began))
				}
				t.open(v)
			}
		}
	})
}

// read restores a share of a checkpoint, or of none, once an earlier restore has given its memory back.
func (t *term) read(ctx context.Context, after <-chan struct{}, name string, share param.Share) (c *hub.Contents, origin wire.Standing, err error) {
	if name == "" {
		return new(hub.Contents), origin, nil
	}
	if after != nil {
		select {
		case <-after:
		case <-ctx.Done():
			return nil, origin, ctx.Err()
		}
	}
	err = t.persist(ctx, "restore", func() error {
		m, err := checkpoint.Read(ctx, t.vault, name)
		if err != nil {
			return err
		}
		// Servers that move before any client has come write one that has nothing.
		origin = wire.Standing{Restored: len(m.Parameters) > 0 || len(m.Meta) > 0, Step: m.Step, Meta: m.Meta}
		c, err = t.Host.Restore(ctx, t.vault, m, share)
		return err
	})
	return c, origin, err
}

func (t *term) resume(v *cluster.View) {
	p := &v.Plan
	if t.fence(); v.Settings.InStep {
		parts, err := t.Host.Rewind(t.contents, p.Step)
		if err != nil {
			t.failStart(p, err)
			return
		} else if parts > 0 {
			t.log.Info("rewound", "generation", p.Generation, "step", p.Step, "parts", parts)
		}
	}
	t.open(v)
}

func (t *term) failStart(p *plan.Plan, err error) {
	t.discard()
	t.member.Report = plan.Report{Generation: p.Generation, Phase: plan.Starting, Failure: err.Error(), Damaged: errors.Is(err, param.ErrCorrupt)}
}

func (t *term) open(v *cluster.View) {
	p := &v.Plan
	g := hub.Generation{Number: p.Generation, Server: p.Place(t.id), Servers: len(p.Servers), InStep: v.Settings.InStep}
	t.takeAsks(p.Generation)
	t.Host.Open(g, t.contents)
	t.contents, t.member.Report = nil, plan.Report{Generation: p.Generation, Phase: plan.Starting, Restores: p.Restores}
	t.log.Info("serving", "generation", p.Generation, "server", g.Server+1, "of", g.Servers)
}

func since(began time.Time) time.Duration { return time.Since(began).Round(time.Millisecond) }
