package train

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
)

// A crew is the workers as their parent sees them. It gives out orders, and
// neither knows nor cares where the workers run.
type crew struct {
	training *job.Training
	members  []*member
	reports  chan report
	beats    <-chan time.Time // nil if nobody can stall
	// The watchdog counts beats, not time, as the parent itself may be suspended.
	timeout    time.Duration
	patience   int // beats in the timeout
	standstill int // beats since any worker got anything done
}

type member struct {
	name    string
	orders  chan order // has room for the one order that may be outstanding
	busy    bool
	silence int // beats since its last report
	last    report
}

// deals reports whether each worker takes whole batches, not lanes of every batch.
func (c *crew) deals() bool { return c.training.Consistency != gradmesh.Sync && len(c.members) > 1 }

// round returns how many batches it takes for every worker to have a round.
func (c *crew) round() int64 {
	if round := c.training.Round(); round == 1 || !c.deals() {
		return round
	}
	return c.training.Round() * int64(len(c.members))
}

// total returns the steps that the model has taken, and what they came to.
func (c *crew) total() (t tally) {
	for _, m := range c.members {
		t.add(m.last.tally)
	}
	if !c.deals() {
		t.Steps /= int64(len(c.members))
	}
	return t
}

// flaws returns the counts of whoever has read the most of the files: the parent, or a child that streams them.
func (c *crew) flaws(parent *feed.Set) (skipped int, cut int64) {
	skipped, cut = parent.Skipped(), parent.Cut()
	for _, m := range c.members {
		skipped, cut = max(skipped, m.last.Skipped), max(cut, m.last.Cut)
	}
	return skipped, cut
}

// run has the order carried out and settled, and calls progress meanwhile.
func (c *crew) run(ctx context.Context, o order, progress func()) (epochOver bool, err error) {
	for settled := make([]bool, len(c.members)); ; progress() {
		for rank, m := range c.members {
			switch own := o; {
			case m.busy || settled[rank]:
			case !c.deals() || o.From == o.To:
				own.Settle, settled[rank] = true, true
				m.give(own)
			case !c.ahead(m):
				own.To, own.Level, o.From, o.Step = o.From+1, 0, o.From+1, o.Step+1
				if bound, bounded := c.training.Staleness(); bounded && c.training.Local() {
					o.Level = max(o.Level, m.last.Exchanges+1-bound)
				}
				m.give(own)
			}
		}
		if !c.busy() {
			return epochOver, nil
		}
		r, err := c.hear(ctx)
		if err != nil {
			return false, err
		}
		if r.EpochOver {
			epochOver, o.To = true, o.From
		}
	}
}

// ahead reports whether the servers would hold back the worker's next step. It
// would then wait there, perhaps for a worker that gets no more batches.
func (c *crew) ahead(m *member) bool {
	bound, bounded := c.training.Staleness()
	return bounded && slices.ContainsFunc(c.members, func(o *member) bool { return m.last.Exchanges-o.last.Exchanges > bound })
}

func (m *member) give(o order) {
	m.busy = true
	m.orders <- o
}

func (c *crew) busy() bool {
	return slices.ContainsFunc(c.members, func(m *member) bool { return m.busy })
}

// muster returns when every worker is ready for its first order.
func (c *crew) muster(ctx context.Context) (err error) {
	for err == nil && c.busy() {
		_, err = c.hear(ctx)
	}
	return err
}

// hear takes in the next report.
func (c *crew) hear(ctx context.Context) (report, error) {
	for {
		select {
		case r := <-c.reports:
			m := c.members[r.Rank]
			if r.Done || r.Steps > m.last.Steps {
				c.standstill = 0
			}
			m.last, m.silence, m.busy = r, 0, m.busy && !r.Done
			return r, nil
		case <-c.beats:
			if err := c.watch(); err != nil {
				return report{}, err
			}
		case <-ctx.Done():
			return report{}, ctx.Err()
		}
	}
}

// watch finds workers that are frozen, or alive but stuck. It gives the second
// kind longer, so that a client that waits for a server or a peer can name it.
func (c *crew) watch() error {
	var busy []string
	for _, m := range c.members {
		if m.silence++; m.silence > c.patience {
			return fmt.Errorf("%s has stalled: it gave no sign of life for %v; --timeout sets that limit", m.name, c.timeout)
		}
		if m.busy {
			busy = append(busy, m.name)
		}
	}
	if c.standstill++; c.standstill > 2*c.patience {
		return fmt.Errorf("%s took no step for %v, which is twice --timeout", strings.Join(busy, " and "), 2*c.timeout)
	}
	return nil
}
