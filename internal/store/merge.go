package store

import (
	"math/bits"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// groupIDs is about how many pushed ids make a group: enough to be worth a
// thread's while, and few enough that merging them stays in the first cache.
const groupIDs = 512

// A group is one step's gradients for some neighbouring shards. Each pushed id
// is an entry. First occurrences fill the arrays from the front and repeats
// from the back; then the repeats are folded in, along the tree of lanes.
type group struct {
	distinct int // entries at the front
	ids      []uint64
	grads    []float32
	counts   []float32

	sources  []*float32 // where an entry's gradient was pushed
	leaf     []int32    // the partial that an entry came in, or folded
	previous []int      // of a repeat: an earlier entry with its id
	latest   []int32    // a hash table of each id's latest entry, plus 1
	marks    []int      // leaf i's repeats are the entries [marks[i+1], marks[i])
}

// folded marks an entry that has been added to its previous one.
const folded = -1

// groupsIn returns how many groups a step is cut into: a power of two.
func groupsIn(t *tree) int {
	ids := 0
	for i := range t.Leaves {
		ids += len(t.Leaves[i].Load.ids.ids)
	}
	return min(1<<bits.Len(uint(ids/(2*groupIDs))), shards)
}

// sum makes g one of the step's groups.
func (g *group) sum(t *tree, index, dim int) {
	each, entries := shards/groupsIn(t), 0
	first, end := index*each, (index+1)*each
	for i := range t.Leaves {
		ids, _ := t.Leaves[i].Load.ids.within(first, end)
		entries += len(ids)
	}
	g.reset(entries, dim)
	for i := range t.Leaves {
		g.collect(i, t.Leaves[i].Load, first, end, dim)
	}
	kernel.Collect(g.grads, g.sources, 0, dim)
	clear(g.sources)
	for i := range t.Leaves {
		g.fold(i, i, i+1, dim)
	}
	for _, m := range t.Merges {
		g.fold(m.From, m.Middle, m.To, dim)
	}
}

func (g *group) reset(entries, dim int) {
	g.distinct, g.marks = 0, append(g.marks[:0], entries)
	g.ids, g.grads, g.counts = resize(g.ids, entries), resize(g.grads, entries*dim), resize(g.counts, entries)
	g.sources, g.leaf, g.previous = resize(g.sources, entries), resize(g.leaf, entries), resize(g.previous, entries)
	g.latest = resize(g.latest, 4<<bits.Len(uint(entries)))
	clear(g.latest)
}

// collect makes an entry of each id that a leaf has for the shards [first, end).
func (g *group) collect(leaf int, l *load, first, end, dim int) {
	ids, from := l.ids.within(first, end)
	front, back, mask := g.distinct, g.marks[leaf], uint64(len(g.latest)-1)
	for i, id := range ids {
		slot := hashOf(id) & mask
		for g.latest[slot] != 0 && g.ids[g.latest[slot]-1] != id {
			slot = (slot + 1) & mask
		}
		entry := front
		if previous := g.latest[slot]; previous == 0 {
			front++
		} else {
			back--
			entry, g.previous[back] = back, int(previous-1)
		}
		g.latest[slot], g.ids[entry], g.leaf[entry] = int32(entry+1), id, int32(leaf)
		g.sources[entry] = &l.grads[int(from[i])*dim]
		if len(l.sortedCounts) > 0 {
			g.counts[entry] = l.sortedCounts[int(l.ids.starts[first])+i]
		}
	}
	g.distinct, g.marks = front, append(g.marks, back)
}

// fold adds each repeat among the leaves [middle, to), in order, to the entry
// that stands for its id among the leaves from on, if there is one. An id that
// a subtree lacks is a zero there, and adding zero changes nothing.
func (g *group) fold(from, middle, to, dim int) {
	for entry := g.marks[middle] - 1; entry >= g.marks[to]; entry-- {
		if g.leaf[entry] == folded {
			continue
		}
		onto := g.previous[entry]
		for g.leaf[onto] == folded {
			onto = g.previous[onto]
		}
		if g.previous[entry] = onto; int(g.leaf[onto]) < from {
			continue
		}
		if sum := g.grads[onto*dim:][:dim]; dim == 1 {
			sum[0] += g.grads[entry]
		} else {
			kernel.Add(sum, sum, g.grads[entry*dim:])
		}
		g.counts[onto] += g.counts[entry]
		g.leaf[entry] = folded
	}
}
