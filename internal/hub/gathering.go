package hub

import (
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A gathering is the partials of a step.
type gathering struct {
	leaves   []step.Leaf[*grad.Load] // in lane order
	holdings []*holding              // behind each leaf
	mode     param.Mode
	rate     param.Rate
	weighty  bool // some leaf has weight, and so has set rate
	tree     grad.Tree
}

// add checks the partials of a push, which must be for the given lanes. With
// keep they are copied; else the step must end while the frame lasts.
func (g *gathering) add(u *unit, r *request, lanes step.Lanes, keep bool) error {
	if err := r.Rate.Check(); err != nil {
		return err
	}
	// A worker that has nothing to say need not know the step's rate.
	weighty := slices.ContainsFunc(r.conn.partials, func(p wire.Partial) bool { return p.Weight != 0 })
	switch {
	case len(g.leaves) == 0:
		g.mode, g.rate, g.weighty = r.Mode, r.Rate, weighty
	case r.Mode != g.mode:
		return fmt.Errorf("%w: some workers send values to be averaged, and others gradients", param.ErrConflict)
	case weighty && g.weighty && r.Rate != g.rate:
		return fmt.Errorf("%w: the rate is %v, but another worker has %v", param.ErrConflict, r.Rate, g.rate)
	case weighty:
		g.rate, g.weighty = r.Rate, true
	case !g.weighty:
		g.rate = g.rate.Max(r.Rate)
	}
	for i := range r.conn.partials {
		p, bytes := &r.conn.partials[i], 0
		switch {
		case p.FirstLane < lanes.First || p.FirstLane >= lanes.End:
			return fmt.Errorf("%w: lane %d is out of order, or not this worker's", param.ErrInvalid, p.FirstLane)
		case !(p.Weight >= 0 && p.Weight <= math.MaxFloat32):
			return fmt.Errorf("%w: weight is %v; want a finite number, 0 or more", param.ErrInvalid, p.Weight)
		case keep:
			bytes = p.Size()
		}
		lanes.First = p.FirstLane + 1
		h, at := u.hub.memory.newHolding(&copies, bytes), step.FirstFrom(g.leaves, p.FirstLane)
		g.replace(u, at, at, step.Partial{FirstLane: p.FirstLane, Weight: p.Weight}, h)
		if err := h.load.Fill(u.part.Form(), p.IDs, p.Values, p.Counts, false, keep, u.hub.options.Threads); err != nil {
			return err
		}
	}
	return nil
}

// replace puts one leaf in the place of those [from, to).
func (g *gathering) replace(u *unit, from, to int, p step.Partial, h *holding) {
	for _, old := range g.holdings[from:to] {
		u.hub.memory.release(old)
	}
	g.leaves = slices.Replace(g.leaves, from, to, step.Leaf[*grad.Load]{Partial: p, Load: &h.load})
	g.holdings = slices.Replace(g.holdings, from, to, h)
}

// merge adds up each subtree within some lanes to which nothing more can come.
// These are the additions that the step would make anyway. Making them early
// leaves a few partials to hold, in place of one for each worker.
func (g *gathering) merge(u *unit, settled step.Lanes) error {
	for threads := u.hub.options.Threads; settled.Len() > 0; {
		run := settled.CutRun()
		from, to := step.FirstFrom(g.leaves, run.First), step.FirstFrom(g.leaves, run.End)
		if to-from < 2 {
			continue
		}
		g.tree.Within(g.leaves, run)
		largest := slices.MaxFunc(g.holdings[from:to], func(a, b *holding) int { return a.bytes - b.bytes })
		h := u.hub.memory.newHolding(&sums, largest.bytes)
		h.sum.Of(u.part.Form(), &g.tree, param.Whole, threads)
		// A table's sum may have more rows than any of its parts.
		grown := 8*len(h.sum.IDs) + len(h.sum.Values) + 4*len(h.sum.Counts) - h.bytes
		h.bytes += grown
		u.hub.memory.hold(grown)
		g.replace(u, from, to, step.Partial{FirstLane: run.First, Weight: g.tree.Weight}, h)
		if err := h.load.Fill(u.part.Form(), h.sum.IDs, h.sum.Values, h.sum.Counts, false, false, threads); err != nil {
			return fmt.Errorf("the sum of lanes %d to %d: %w", run.First, run.End-1, err)
		}
	}
	return nil
}

// take takes the step.
func (g *gathering) take(u *unit) error {
	g.tree.Within(g.leaves, step.Lanes{End: step.MaxLanes})
	defer u.hub.changes.Add(1)
	if u.stake != nil && !u.stake.isPinned {
		u.stake.hold.tally.Add(1)
	}
	return u.part.Take(&g.tree, g.mode, g.rate)
}

func (g *gathering) reset(u *unit) {
	for _, h := range g.holdings {
		u.hub.memory.release(h)
	}
	clear(g.tree.Leaves[:cap(g.tree.Leaves)])
	g.leaves, g.holdings = slices.Delete(g.leaves, 0, len(g.leaves)), slices.Delete(g.holdings, 0, len(g.holdings))
}
