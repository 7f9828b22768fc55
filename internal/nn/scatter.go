package nn

import (
	"math/bits"
	"slices"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// The backward pass adds up each id's picks: in order within a lane, and the
// lanes along the tree. Vectors are sorted by id for the device to gather.
// Single numbers are not worth sorting, and are scattered here, in that same order.

// sortByID fills in pl.backward.
func (pl *plan) sortByID(lanes int) {
	f, b, picks := &pl.forward, &pl.backward, len(pl.forward.Rows)
	starts := sized(b.Offsets, len(pl.ids)+2)
	clear(starts)
	for _, u := range f.Rows {
		starts[u+2]++
	}
	for u := 2; u < len(starts); u++ {
		starts[u] += starts[u-1]
	}
	b.Offsets, b.Rows, b.Lanes = starts[:len(pl.ids)+1], sized(b.Rows, picks), sized(b.Lanes, picks)
	// next[u] begins as id u's first place, and ends as the next id's.
	next, rows, laneOf := starts[1:], b.Rows, b.Lanes[:picks]
	for lane := range lanes {
		for _, s := range pl.spans {
			first := s.firstPick + s.items.lanes[lane]
			for i, u := range f.Rows[first : s.firstPick+s.items.lanes[lane+1]] {
				at := next[u]
				next[u], rows[at], laneOf[at] = at+1, first+int32(i), uint16(lane)
			}
		}
	}
	// So far rows has the picks themselves, which are their outputs unless pooled.
	if f.Weights != nil {
		b.Weights = sized(b.Weights, picks)
		for at, pick := range rows {
			b.Weights[at] = f.Weights[pick]
		}
	}
	if f.Offsets != nil {
		pl.outputOf = sized(pl.outputOf, picks)
		for output := range int32(pl.outputs) {
			for pick := f.Offsets[output]; pick < f.Offsets[output+1]; pick++ {
				pl.outputOf[pick] = output
			}
		}
		for at, pick := range rows {
			rows[at] = pl.outputOf[pick]
		}
	}
}

// countIDs sets each id's count: the weights of the examples that pick it.
func (pl *plan) countIDs(p *Pass) {
	weights := p.batch.Weights[p.first:][:p.n]
	if len(pl.forward.Rows) <= 1<<24 && !slices.ContainsFunc(weights, func(w float32) bool { return w != 1 }) {
		// Small whole numbers add up exactly, in any order.
		pl.counts = sized(pl.counts, len(pl.ids))
		clear(pl.counts)
		for _, u := range pl.forward.Rows {
			pl.counts[u]++
		}
		return
	}
	pl.counts = pl.sumLanes(pl.counts, p, func(sums []float32, s *span, lane int) {
		first, end := p.lanes[lane], p.lanes[lane+1]
		spread(sums, pl.forward.Rows[s.firstPick:], nil, s.items.offsets[first:], weights[first:end])
	})
}

// scatter returns the gradients of a table of width one, from those of its outputs.
func (pl *plan) scatter(dst, outputs []float32, p *Pass) []float32 {
	f := &pl.forward
	return pl.sumLanes(dst, p, func(sums []float32, s *span, lane int) {
		first, end := s.outputLanes[lane], s.outputLanes[lane+1]
		if f.Offsets != nil {
			spread(sums, f.Rows, f.Weights, f.Offsets[first:], outputs[first:end])
			return
		}
		for pick := first; pick < end; pick++ {
			v := outputs[pick]
			if f.Weights != nil {
				v = float32(v * f.Weights[pick])
			}
			sums[f.Rows[pick]] += v
		}
	})
}

// spread adds value i to the sums of picks offsets[i] to offsets[i+1].
func spread(sums []float32, rows []int32, weights []float32, offsets []int32, values []float32) {
	for i, v := range values {
		picks := rows[offsets[i]:offsets[i+1]]
		if weights == nil {
			for _, u := range picks {
				sums[u] += v
			}
			continue
		}
		for j, w := range weights[offsets[i]:offsets[i+1]] {
			sums[picks[j]] += float32(v * w)
		}
	}
}

// sumLanes returns a sum for each id, in dst's memory. add adds one read's
// share of one lane.
func (pl *plan) sumLanes(dst []float32, p *Pass, add func(sums []float32, s *span, lane int)) []float32 {
	n, lanes := len(pl.ids), len(p.lanes)-1
	dst = sized(dst, n)
	clear(dst)
	// A right subtree has a spare array to itself, and leaves it zeros again.
	p.spare = sized(p.spare, n*bits.Len(uint(lanes-1)))
	var sum func(sums, spare []float32, first, end int)
	sum = func(sums, spare []float32, first, end int) {
		if end == first+1 {
			for i := range pl.spans {
				add(sums, &pl.spans[i], first)
			}
			return
		}
		middle, right := (first+end)/2, spare[:n]
		sum(sums, spare, first, middle)
		sum(right, spare[n:], middle, end)
		if share := lanes / (end - middle); share <= 32 {
			kernel.Add(sums, sums, right)
			clear(right)
			return
		}
		// A small subtree visits only its own ids; a repeat then adds zero.
		for _, s := range pl.spans {
			for _, u := range pl.forward.Rows[s.firstPick:][s.items.lanes[middle]:s.items.lanes[end]] {
				sums[u], right[u] = sums[u]+right[u], 0
			}
		}
	}
	sum(dst, p.spare, 0, lanes)
	return dst
}
