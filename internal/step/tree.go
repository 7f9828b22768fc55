package step

import "math/bits"

// Lanes is the lanes [First, End).
type Lanes struct{ First, End int }

// Deal returns one worker's share of a step's lanes.
func Deal(lanes, workers, rank int) Lanes {
	return Lanes{rank * lanes / workers, (rank + 1) * lanes / workers}
}

// Len returns the number of lanes.
func (l Lanes) Len() int { return l.End - l.First }

// Runs cuts l into the fewest aligned runs, which are subtrees of the tree.
func (l Lanes) Runs() []Lanes {
	var runs []Lanes
	for l.Len() > 0 {
		runs = append(runs, l.CutRun())
	}
	return runs
}

// CutRun takes the first of those runs off l, and returns it.
func (l *Lanes) CutRun() Lanes {
	first := l.First
	l.First += 1 << min(bits.TrailingZeros(uint(first)), bits.Len(uint(l.Len()))-1)
	return Lanes{first, l.First}
}

// A Tree is the top of the fixed binary tree over the lanes, down to the
// partials that were pushed. A lane that no leaf covers adds nothing.
type Tree[T any] struct {
	Leaves []Leaf[T] // disjoint, in lane order; at least one
	Merges []Merge   // the additions that remain, children before parents
	Weight float32   // the leaves' weights, added in that order
}

// A Merge adds the sum of the leaves [Middle, To) to that of [From, Middle).
type Merge struct{ From, Middle, To int }

// Join works out Merges and Weight from the leaves.
func (t *Tree[T]) Join() {
	t.Merges = t.Merges[:0]
	t.Weight = t.join(0, len(t.Leaves))
}

// Within makes t the part of another tree that starts in some lanes, and
// reports whether any leaf does.
func (t *Tree[T]) Within(leaves []Leaf[T], l Lanes) bool {
	if t.Leaves = append(t.Leaves[:0], leaves[FirstFrom(leaves, l.First):FirstFrom(leaves, l.End)]...); len(t.Leaves) == 0 {
		return false
	}
	t.Join()
	return true
}

// join plans the sum of the leaves [from, to), and returns their weight.
func (t *Tree[T]) join(from, to int) float32 {
	if to-from == 1 {
		return t.Leaves[from].Weight
	}
	// The two halves part at the highest bit in which the outer leaves differ.
	last := t.Leaves[to-1].FirstLane
	shift := bits.Len(uint(t.Leaves[from].FirstLane^last)) - 1
	middle := FirstFrom(t.Leaves, last>>shift<<shift)
	weight := t.join(from, middle) + t.join(middle, to)
	t.Merges = append(t.Merges, Merge{from, middle, to})
	return weight
}
