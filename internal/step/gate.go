// Package step decides when a parameter's step closes, and in what order its
// partials are added. It never looks at a gradient, and takes no lock.
package step

import (
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
)

// MaxLanes is the most lanes that a step can have.
const MaxLanes = 1 << 16

// A Partial says which part of which step a push is. Package gradmesh
// documents the fields.
type Partial struct {
	Step             uint64
	FirstLane, Lanes int
	Weight           float32
	Rate             param.Rate
}

func (p Partial) contains(q Partial) bool {
	return p.FirstLane <= q.FirstLane && q.FirstLane+q.Lanes <= p.FirstLane+p.Lanes
}

// A Leaf is a partial with whatever it carries.
type Leaf[T any] struct {
	Partial
	Load T
}

// A Verdict is what becomes of a legal partial.
type Verdict int

// The verdicts.
const (
	Drop  Verdict = iota // a partial that is already held covers its lanes
	Hold                 // other lanes are still missing
	Close                // it brings the last lanes
)

// A Gate collects one worker's partials for a parameter's open step.
type Gate[T any] struct {
	lanes   Lanes
	version uint64
	held    []Leaf[T] // disjoint, in lane order
	release func(T)
	tree    Tree[T]
}

// NewGate returns a gate whose open step is the given one. It calls release
// with each load that it has held and no longer needs.
func NewGate[T any](lanes Lanes, version uint64, release func(T)) *Gate[T] {
	return &Gate[T]{lanes: lanes, version: version, release: release}
}

// Version returns the number of closed steps, which is the open step's number.
func (g *Gate[T]) Version() uint64 { return g.version }

// Whole returns the partial that stands for all of the worker's lanes. Of all
// partials, only this one need not be an aligned run.
func (g *Gate[T]) Whole() Partial {
	return Partial{Step: g.version, FirstLane: g.lanes.First, Lanes: g.lanes.Len(), Weight: 1}
}

// Judge checks a partial and says what to do with it. It changes nothing.
func (g *Gate[T]) Judge(p Partial) (Verdict, error) {
	if err := g.check(p); err != nil {
		return Drop, err
	}
	covered := p.Lanes
	for i := range g.held {
		switch h := g.held[i].Partial; {
		case p.contains(h):
		case h.contains(p):
			return Drop, nil
		case h.Rate != p.Rate:
			return Drop, fmt.Errorf("%w: the rate is %v, but lane %d has %v", param.ErrConflict, p.Rate, h.FirstLane, h.Rate)
		default:
			covered += h.Lanes
		}
	}
	if covered == g.lanes.Len() {
		return Close, nil
	}
	return Hold, nil
}

func (g *Gate[T]) check(p Partial) error {
	whole := p.FirstLane == g.lanes.First && p.Lanes == g.lanes.Len()
	switch {
	case !whole && (p.Lanes < 1 || p.Lanes&(p.Lanes-1) != 0 || p.FirstLane%p.Lanes != 0 ||
		p.FirstLane < g.lanes.First || p.FirstLane > g.lanes.End-p.Lanes):
		return fmt.Errorf("%w: %d lanes from lane %d; want a power of two of this client's lanes, %d to %d, starting at a multiple of itself",
			param.ErrInvalid, p.Lanes, p.FirstLane, g.lanes.First, g.lanes.End-1)
	case p.Step != g.version:
		return fmt.Errorf("%w: the open step is %d", param.ErrStep, g.version)
	case !(math.Abs(float64(p.Weight)) <= math.MaxFloat32):
		return fmt.Errorf("%w: weight is %v", param.ErrNonFinite, p.Weight)
	case p.Weight < 0:
		return fmt.Errorf("%w: weight is %v; want 0 or more", param.ErrInvalid, p.Weight)
	}
	return p.Rate.Check()
}

// Hold keeps a partial that was judged Hold, in place of those it contains.
func (g *Gate[T]) Hold(p Partial, load T) {
	from, to := g.within(p)
	for _, h := range g.held[from:to] {
		g.release(h.Load)
	}
	g.held = slices.Replace(g.held, from, to, Leaf[T]{p, load})
}

// Tree returns the step that a partial judged Close would complete. The step
// stays open until Advance, so the caller can still refuse the partial. The
// tree is valid until the gate's next use.
func (g *Gate[T]) Tree(p Partial, load T) *Tree[T] {
	from, to := g.within(p)
	t := &g.tree
	t.Leaves = append(t.Leaves[:0], g.held[:from]...)
	t.Leaves = append(t.Leaves, Leaf[T]{p, load})
	t.Leaves = append(t.Leaves, g.held[to:]...)
	t.Join()
	return t
}

// Advance closes the open step.
func (g *Gate[T]) Advance() { g.Restart(g.version + 1) }

// Restart drops the partials that are held, and opens the given step.
func (g *Gate[T]) Restart(version uint64) {
	for _, h := range g.held {
		g.release(h.Load)
	}
	g.held = slices.Delete(g.held, 0, len(g.held))
	clear(g.tree.Leaves)
	g.version = version
}

// within returns the run of held partials that p contains.
func (g *Gate[T]) within(p Partial) (from, to int) {
	return FirstFrom(g.held, p.FirstLane), FirstFrom(g.held, p.FirstLane+p.Lanes)
}

// FirstFrom returns the index of the first leaf that starts at lane or later.
func FirstFrom[T any](leaves []Leaf[T], lane int) int {
	i, _ := slices.BinarySearchFunc(leaves, lane, func(l Leaf[T], lane int) int { return l.FirstLane - lane })
	return i
}
