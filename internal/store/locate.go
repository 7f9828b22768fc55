package store

import (
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/param"
)

// A search is the working memory of locate. Its lists grow by arithmetic, since
// no branch could predict whether an id has a row.
type search struct {
	shards  [maxBatchRows]uint8
	rows    [maxBatchRows]uint32
	open    [maxBatchRows]int32    // the positions still searched for
	buckets [maxBatchRows]*float32 // and where each looks next, in the form that Prefetch takes
}

// locate returns the place of each id's row, and starts fetching its first
// numbers. It lists the ids without a row in b.missing, and gives them the
// blank row, which must not be written.
func (t *table) locate(b *tableBench, ids []uint64, numbers int) []*float32 {
	q := &b.search
	in, open, buckets := q.shards[:len(ids)], q.open[:len(ids)], q.buckets[:len(ids)]
	for i, id := range ids {
		hash := param.HashOf(id)
		s := &t.shards[param.ShardOf(hash)]
		in[i], open[i], buckets[i] = uint8(param.ShardOf(hash)), int32(i), s.line(s.home(hash))
	}
	// The few ids that may have spilled out of a bucket go round again.
	for n := len(ids); n > 0; {
		kernel.Prefetch(buckets[:n], 1)
		n = q.match(ids, n)
		for k, i := range open[:n] {
			buckets[k] = t.shards[in[i]%param.Shards].lineAfter(buckets[k])
		}
	}
	places, missing, n := b.places[:len(ids)], resize(b.missing, len(ids)), 0
	for i, row := range q.rows[:len(ids)] {
		places[i], missing[n] = t.place(&t.shards[in[i]%param.Shards], row), int32(i)
		n += oneIf(row == 0)
	}
	b.missing = missing[:n]
	kernel.Prefetch(places, 4*numbers)
	return places
}

// match looks for the first n open ids in their buckets, and returns how many stay open.
func (q *search) match(ids []uint64, n int) (open int) {
	for k, i := range q.open[:n] {
		line, id := q.buckets[k], ids[i]
		b := (*bucket)(unsafe.Pointer(line))
		// Written so that each test is a conditional move. Empty slots come
		// last in a bucket, so id 0 finds its own slot after theirs.
		row, r0, r1, r2, r3, r4 := uint32(0), b.rows[0], b.rows[1], b.rows[2], b.rows[3], b.rows[4]
		if b.ids[4] == id {
			row = r4
		}
		if b.ids[3] == id {
			row = r3
		}
		if b.ids[2] == id {
			row = r2
		}
		if b.ids[1] == id {
			row = r1
		}
		if b.ids[0] == id {
			row = r0
		}
		q.rows[i&(maxBatchRows-1)], q.open[open&(maxBatchRows-1)], q.buckets[open&(maxBatchRows-1)] = row, i, line
		open += oneIf(row == 0) & oneIf(b.spilled)
	}
	return open
}

// place returns where a shard keeps a row. Row 0 is the blank one, which is
// every shard's page 0.
func (t *table) place(s *shard, row uint32) *float32 {
	shift := t.pageShift & 63
	last := 1<<shift - 1
	i := int(row) + last&-oneIf(row != 0)
	return float(s.pages[i>>shift], i&last*len(t.blank))
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
