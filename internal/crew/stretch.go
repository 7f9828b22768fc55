package crew

import (
	"context"
	"fmt"
	"slices"
)

// A Position is a place in the data. It survives JSON.
type Position struct {
	Epoch   int   `json:"epoch"`
	Batch   int64 `json:"batch"`   // so many of the epoch are done, but for Redo
	Records int64 `json:"records"` // in those
	// Redo has, in order, the batches that were dealt in a generation that failed, and may not have reached the servers.
	Redo []int64 `json:"redo,omitempty"`
	Over bool    `json:"over,omitempty"` // the epoch is known to have no more
}

// mostRedone keeps a Position small. Past it, everything from the first is done again.
const mostRedone = 4096

// Next returns the first batch that is still to do.
func (p *Position) Next() int64 {
	if len(p.Redo) > 0 {
		return p.Redo[0]
	}
	return p.Batch
}

// reach moves a position on to where the team has read.
func (c *Crew) reach(p Position) Position {
	for _, h := range c.team {
		if r := &h.last; r.Epoch == p.Epoch && r.Reached > p.Batch {
			p.Batch, p.Records = r.Reached, r.Records
		}
	}
	return p
}

// Enlist makes a generation's team, if there are any workers, and returns when it
// is ready. If the servers have taken some exchanges beyond at, it moves that on.
func (c *Crew) Enlist(ctx context.Context, target string, at *Position, exchanges int64) (workers int, err error) {
	// Even with nothing to pass over, a worker reads the batch before: it is then sure to have found its place.
	round := c.Training.Round()
	o := order{Verb: enlist, Target: target, Epoch: at.Epoch, From: max(0, at.Next()-1), To: at.Next() + exchanges*round}
	if exchanges > 0 {
		o.From = o.To - round
	}
	c.mu.Lock()
	c.team = c.wanted()
	for rank, h := range c.team {
		o.Rank, o.Workers, h.dealt = rank, len(c.team), nil
		c.give(h, o)
	}
	c.mu.Unlock()
	if err := c.await(ctx, c.settled); err != nil || o.Workers == 0 {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if *at = c.reach(*at); exchanges > 0 && at.Batch <= o.From {
		return 0, fmt.Errorf("the parameters have taken batch %d of epoch %d, which the data does not have", o.From+1, at.Epoch+1)
	}
	return o.Workers, nil
}

// Round returns how many batches it takes for every worker of the team to have a round.
func (c *Crew) Round() int64 {
	if round := c.Training.Round(); round == 1 || !c.Deals() {
		return round
	}
	return c.Training.Round() * int64(max(1, c.Roll().Team))
}

// A Stretch is some batches, after which all workers settle.
type Stretch struct {
	To        int64  // the end, unless the epoch's comes first
	FirstStep uint64 // the number in the whole run of the epoch's first batch
	RateScale float64
	// Progress is called meanwhile. Where batches are dealt, it can end the stretch early.
	Progress func(at Position, t Tally) (enough bool)
}

// Run takes the team through a stretch, and moves at on. After a failure in step,
// at is as it was, since only the servers know how far they came.
func (c *Crew) Run(ctx context.Context, at *Position, s Stretch) (Tally, error) {
	c.mu.Lock()
	r := runner{Crew: c, Stretch: s, epoch: at.Epoch, next: at.Batch, redo: at.Redo, settling: make([]bool, len(c.team))}
	start := c.total()
	c.mu.Unlock()
	var now Position
	var done Tally
	var err error
	for finished, enough := false, false; !finished && err == nil; enough = enough || s.Progress(now, done) {
		looked := false
		err = c.await(ctx, func() bool {
			r.deal(enough)
			finished, looked = c.settled(), !looked
			return finished || !looked // wait for one change
		})
		c.mu.Lock()
		total := c.total()
		now, done = c.reach(*at), Tally{total.Exchanges - start.Exchanges, total.Loss - start.Loss, total.Weight - start.Weight}
		c.mu.Unlock()
	}
	if err != nil && !c.Deals() {
		return Tally{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now.Redo, now.Over = slices.Clone(r.redo), r.over && err == nil
	for _, h := range c.team {
		now.Redo = append(now.Redo, h.dealt...)
	}
	now.Redo = slices.DeleteFunc(now.Redo, func(batch int64) bool { return batch >= now.Batch })
	if slices.Sort(now.Redo); len(now.Redo) > mostRedone {
		now.Batch, now.Redo = now.Redo[0], nil
	}
	*at = now
	return done, err
}

// total has the exchanges of any one worker, which in step are everyone's.
func (c *Crew) total() (t Tally) {
	for _, h := range c.team {
		t = Tally{h.last.Exchanges, t.Loss + h.last.Loss, t.Weight + h.last.Weight}
	}
	return t
}

// A runner gives out the orders of one stretch.
type runner struct {
	*Crew
	Stretch
	epoch    int
	next     int64
	redo     []int64
	level    int64
	over     bool
	settling []bool // by rank: it has had its last order
}

func (r *runner) deal(enough bool) {
	for _, h := range r.team {
		// A worker that has had no batch of this epoch speaks of an earlier one.
		r.over = r.over || !h.busy() && h.last.Over && h.last.Epoch == r.epoch
	}
	for rank, h := range r.team {
		o := order{Verb: train, Epoch: r.epoch, From: r.next, To: r.To, RateScale: r.RateScale}
		switch {
		case h.busy() || r.settling[rank]:
			continue
		case !r.Deals():
			o.Settle = true
		case len(r.redo) == 0 && (enough || r.over || r.next >= r.To):
			o.To, o.Settle, o.Level = o.From, true, r.level
		case r.ahead(h):
			continue
		default:
			if len(r.redo) > 0 {
				o.From, r.redo = r.redo[0], r.redo[1:]
			} else {
				r.next++
			}
			o.To, h.dealt = o.From+1, append(h.dealt, o.From)
			if bound, bounded := r.Training.Staleness(); bounded && r.Training.Local() {
				r.level = max(r.level, h.last.Exchanges+1-bound)
			}
		}
		o.Step, r.settling[rank] = r.FirstStep+uint64(o.From), o.Settle
		r.give(h, o)
	}
}

// ahead reports whether the servers would hold back the worker's next step. It
// would then wait there, perhaps for a worker that gets no more batches.
func (r *runner) ahead(h *hand) bool {
	bound, bounded := r.Training.Staleness()
	return bounded && slices.ContainsFunc(r.team, func(o *hand) bool { return h.last.Exchanges-o.last.Exchanges > bound })
}
