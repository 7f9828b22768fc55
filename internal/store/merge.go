package store

import (
	"math/bits"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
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
	peak     float32

	leaf     []int32 // the partial that an entry came in, or folded
	previous []int   // of a repeat: an earlier entry with its id
	latest   []int   // a hash table of each id's latest entry, plus 1
	marks    []int   // leaf i's repeats are the entries [marks[i+1], marks[i])
	_        [lineBytes]byte
}

// folded marks an entry that has been added to its previous one.
const folded = -1

func (t *table) sum(tr *tree) float32 {
	ids := 0
	for i := range tr.Leaves {
		ids += len(tr.Leaves[i].Load.ids.ids)
	}
	if t.groups == nil {
		t.groups = make([]group, shards)
	}
	t.tree, t.groups = tr, t.groups[:min(1<<bits.Len(uint(ids/(2*groupIDs))), shards)]
	parallel.For(t.threads, len(t.groups), t.sumGroup)
	var peak float32
	for i := range t.groups {
		peak = max(peak, t.groups[i].peak)
	}
	return peak
}

func (t *table) sumOne(i int) {
	g, each, leaves := &t.groups[i], shards/len(t.groups), t.tree.Leaves
	entries := 0
	for k := range leaves {
		ids, _ := leaves[k].Load.ids.within(i*each, (i+1)*each)
		entries += len(ids)
	}
	g.reset(entries, t.dim)
	for k := range leaves {
		g.collect(k, leaves[k].Load, i*each, (i+1)*each, t.dim)
		g.fold(k, k, k+1, t.dim)
	}
	for _, m := range t.tree.Merges {
		g.fold(m.From, m.Middle, m.To, t.dim)
	}
	g.peak = kernel.Peak(g.grads[:g.distinct*t.dim])
}

func (g *group) reset(entries, dim int) {
	g.distinct, g.marks = 0, append(g.marks[:0], entries)
	g.ids, g.grads, g.counts = resize(g.ids, entries), resize(g.grads, entries*dim), resize(g.counts, entries)
	g.leaf, g.previous = resize(g.leaf, entries), resize(g.previous, entries)
	g.latest = resize(g.latest, 2<<bits.Len(uint(entries)))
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
			entry, g.previous[back] = back, previous-1
		}
		g.latest[slot], g.ids[entry], g.leaf[entry] = entry+1, id, int32(leaf)
		copyRow(g.grads[entry*dim:], l.grads[int(from[i])*dim:][:dim])
		if l.counts != nil {
			g.counts[entry] = l.counts[from[i]]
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
