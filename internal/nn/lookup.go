package nn

import (
	"fmt"
	"math/bits"
	"reflect"
	"slices"

	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A lookup is the way that a parameter's layers pick its rows. Parameters with
// the same lookup, as an FM's weights and vectors have, share one plan.
type lookup struct {
	reads []read
	bound uint64 // of ids; zero for none
}

// A read is one layer's part of a lookup.
type read struct {
	columns []column
	pool    string
	numbers bool // the id is the column's place in columns, and its number is the weight
}

type column struct {
	feature.Column
	at int // in the batch
}

func (r *read) hasBags() bool {
	return slices.ContainsFunc(r.columns, func(c column) bool { return c.Kind == feature.Bag })
}

func (b *builder) shareLookups() {
	for _, p := range b.Params {
		if !p.ByRow() {
			continue
		}
		l := &lookup{p.reads, p.Rows}
		if p.lookup = slices.IndexFunc(b.lookups, func(o *lookup) bool { return reflect.DeepEqual(o, l) }); p.lookup < 0 {
			p.lookup, b.lookups = len(b.lookups), append(b.lookups, l)
		}
	}
}

// A plan is a lookup worked out for some examples. A pick is one occurrence of
// an id; picks are numbered by read, then example, then column.
type plan struct {
	ids      []uint64 // distinct, in order of first occurrence
	counts   []float32
	outputs  int          // rows that the reads give in all
	spans    []span       // one for each read
	forward  kernel.Picks // from the ids' rows to the outputs
	backward kernel.Picks // and back, by lane, read and example

	// For each pick. The last two are filled only if needed.
	raw      []uint64
	weights  []float32
	outputOf []int32

	offsets, slots, cursors, examples []int32
}

// A span is one read's share of a plan.
type span struct {
	firstRow, rows int // among the outputs
	firstPick      int
	items          items // its picks by example and by lane, from firstPick
}

// sized returns a slice of n undefined values, in s's memory if they fit. It is never nil.
func sized[T any](s []T, n int) []T {
	if s == nil || cap(s) < n {
		return make([]T, n, n+n/4)
	}
	return s[:n]
}

func (pl *plan) fill(l *lookup, p *Pass) error {
	weighted, pooled := false, false
	for _, r := range l.reads {
		weighted = weighted || r.numbers || r.hasBags()
		pooled = pooled || r.pool != poolNone && r.hasBags()
	}
	pl.layOut(l, p)
	pl.forward.Weights, pl.forward.Offsets = nil, nil
	if weighted {
		pl.weights = sized(pl.weights, len(pl.raw))
		pl.forward.Weights = pl.weights
	}
	if pooled {
		pl.offsets, pl.outputOf = sized(pl.offsets, pl.outputs+1), sized(pl.outputOf, len(pl.raw))
		pl.offsets[pl.outputs] = int32(len(pl.raw))
		pl.forward.Offsets = pl.offsets
	}
	for i := range l.reads {
		if err := pl.collect(&l.reads[i], &pl.spans[i], l.bound, p); err != nil {
			return err
		}
	}
	pl.findDistinct()
	if p.training {
		pl.transpose(p)
	}
	return nil
}

// layOut counts each read's picks and outputs.
func (pl *plan) layOut(l *lookup, p *Pass) {
	pl.spans, pl.outputs = sized(pl.spans, len(l.reads)), 0
	picks := 0
	for i, r := range l.reads {
		s := &pl.spans[i]
		offsets, singles := sized(s.items.offsets, p.n+1), int32(0)
		clear(offsets)
		for _, c := range r.columns {
			if c.Kind != feature.Bag {
				singles++
				continue
			}
			bag := p.batch.Columns[c.at].Offsets[p.first:]
			for e := range offsets {
				offsets[e] += bag[e] - bag[0]
			}
		}
		for e := range offsets {
			offsets[e] += int32(e) * singles
		}
		lanes := s.items.lanes[:0]
		for _, e := range p.lanes {
			lanes = append(lanes, offsets[e])
		}
		*s = span{firstRow: pl.outputs, rows: p.n * len(r.columns), firstPick: picks, items: items{offsets, lanes}}
		if r.pool == poolNone {
			s.rows = int(offsets[p.n])
		}
		pl.outputs, picks = pl.outputs+s.rows, picks+int(offsets[p.n])
	}
	pl.raw = sized(pl.raw, picks)
}

// collect copies one read's ids and weights out of the batch.
func (pl *plan) collect(r *read, s *span, bound uint64, p *Pass) error {
	weighted, pooled := pl.forward.Weights != nil, pl.forward.Offsets != nil
	// next[e] is the number of example e's next pick.
	pl.cursors = sized(pl.cursors, p.n)
	next := pl.cursors
	for e := range next {
		next[e] = int32(s.firstPick) + s.items.offsets[e]
	}
	for place, c := range r.columns {
		v := &p.batch.Columns[c.at]
		if !weighted && bound == 0 {
			for e, id := range v.IDs[p.first:][:p.n] {
				pl.raw[int(next[e])+place] = id
			}
			continue
		}
		for e := range next {
			first, end := p.first+e, p.first+e+1
			if c.Kind == feature.Bag {
				first, end = int(v.Offsets[first]), int(v.Offsets[end])
			}
			output := int32(s.firstRow + e*len(r.columns) + place)
			if pooled && r.pool != poolNone {
				pl.offsets[output] = next[e]
			}
			for j := first; j < end; j++ {
				id, weight := v.IDs[j], float32(1)
				switch {
				case r.numbers:
					id, weight = uint64(place), v.Numbers[j]
				case c.Kind == feature.Bag && r.pool == poolMean:
					weight = v.Weights[j] / float32(end-first)
				case c.Kind == feature.Bag:
					weight = v.Weights[j]
				}
				if bound > 0 && id >= bound {
					if c.Kind == feature.ID || c.Kind == feature.Bag {
						return fmt.Errorf("column %q has id %d, but its embedding has only %d rows", c.Name, id, bound)
					}
					id %= bound // a hash, which may as well be a shorter one
				}
				pick := next[e]
				next[e]++
				if pl.raw[pick] = id; weighted {
					pl.weights[pick] = weight
				}
				if pooled && r.pool == poolNone {
					output = int32(s.firstRow-s.firstPick) + pick
					pl.offsets[output] = pick
				}
				if pooled {
					pl.outputOf[pick] = output
				}
			}
		}
	}
	return nil
}

// findDistinct numbers the distinct ids, through an open-addressing index.
func (pl *plan) findDistinct() {
	width := bits.Len(uint(2 * len(pl.raw)))
	pl.slots = sized(pl.slots, 1<<width)
	clear(pl.slots)
	slots, ids, rows := pl.slots, sized(pl.ids, len(pl.raw))[:0], sized(pl.forward.Rows, len(pl.raw))
	for j, id := range pl.raw {
		at := int((id ^ id>>32) * 0x9e3779b97f4a7c15 >> (64 - width))
		for slots[at] != 0 && ids[slots[at]-1] != id {
			at = (at + 1) & (len(slots) - 1)
		}
		if slots[at] == 0 {
			ids = append(ids, id)
			slots[at] = int32(len(ids))
		}
		rows[j] = slots[at] - 1
	}
	pl.ids, pl.forward.Rows = ids, rows
}

// transpose sorts the picks by id, keeping the order in which they are added.
func (pl *plan) transpose(p *Pass) {
	f, b, picks := &pl.forward, &pl.backward, len(pl.raw)
	// starts[u+1] begins as id u's first place, and ends as the next id's.
	starts := sized(b.Offsets, len(pl.ids)+2)
	clear(starts)
	for _, u := range f.Rows {
		starts[u+2]++
	}
	for u := 2; u < len(starts); u++ {
		starts[u] += starts[u-1]
	}
	b.Offsets, b.Rows, b.Lanes = starts[:len(pl.ids)+1], sized(b.Rows, picks), sized(b.Lanes, picks)
	if f.Weights != nil {
		b.Weights = sized(b.Weights, picks)
	}
	exampleWeights := p.batch.Weights[p.first:][:p.n]
	uneven := slices.ContainsFunc(exampleWeights, func(w float32) bool { return w != 1 })
	pl.examples = sized(pl.examples, picks)
	for lane := range len(p.lanes) - 1 {
		for _, s := range pl.spans {
			for e := p.lanes[lane]; e < p.lanes[lane+1]; e++ {
				first := s.firstPick + int(s.items.offsets[e])
				for j, u := range f.Rows[first : s.firstPick+int(s.items.offsets[e+1])] {
					at := starts[u+1]
					starts[u+1]++
					b.Rows[at], b.Lanes[at] = int32(first+j), uint16(lane)
					if uneven {
						pl.examples[at] = e
					}
				}
			}
		}
	}
	// So far b.Rows has the picks' numbers, which are their outputs unless pooled.
	if f.Weights != nil {
		for at, pick := range b.Rows {
			if b.Weights[at] = f.Weights[pick]; f.Offsets != nil {
				b.Rows[at] = pl.outputOf[pick]
			}
		}
	}
	pl.counts = sized(pl.counts, len(pl.ids))
	if uneven {
		byExample := kernel.Picks{Offsets: b.Offsets, Rows: pl.examples, Lanes: b.Lanes}
		kernel.Gather(kernel.Dense(pl.counts, len(pl.ids), 1), kernel.Dense(exampleWeights, p.n, 1), byExample, 1, false)
		return
	}
	for u := range pl.counts {
		pl.counts[u] = float32(starts[u+1] - starts[u])
	}
}
