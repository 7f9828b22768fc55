package store

import (
	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
)

// size returns the number of rows that the table holds.
func (t *table) size() int {
	rows := 0
	for i := range t.shards {
		rows += t.shards[i].rows
	}
	return rows
}

// idsOf returns the ids of a block's rows.
func (t *table) idsOf(b *param.Block) []uint64 {
	if t.bound == 0 {
		return b.IDs
	}
	return countFrom(nil, b.From/t.dim, (b.To-b.From)/t.dim)
}

// countFrom returns n consecutive ids, in buf if they fit.
func countFrom(buf []uint64, first, n int) []uint64 {
	buf = resize(buf, n)
	for i := range buf {
		buf[i] = uint64(first + i)
	}
	return buf
}

func (t *table) read(block *param.Block) {
	ids := t.idsOf(block)
	t.copyOut(block, len(ids), func(b *tableBench, from, to int) []*float32 {
		return t.view(b, ids[from:to], len(t.blank), false)
	})
}

// readEntries fills a block of an unbounded table that has settled, ids included.
func (t *table) readEntries(block *param.Block, entries []entry) {
	t.copyOut(block, len(entries), func(b *tableBench, from, to int) []*float32 {
		places := b.places[:to-from]
		for i, e := range entries[from:to] {
			block.IDs[from+i], places[i] = e.id(), t.place(&t.shards[shardOf(hashOf(e.id()))], e.row)
		}
		kernel.Prefetch(places, 4*len(t.blank))
		return places
	})
}

// copyOut fills a block's arrays, batch by batch, from the places that find gives.
func (t *table) copyOut(block *param.Block, rows int, find func(b *tableBench, from, to int) []*float32) {
	each := 2 * t.batch
	parallel.For(t.threads, pieces(rows, each), func(i int) {
		b := tableBenches.Get().(*tableBench)
		defer tableBenches.Put(b)
		for at := i * each; at < min((i+1)*each, rows); at += t.batch {
			places := find(b, at, min(at+t.batch, rows))
			for k, c := range t.columns[:len(block.Arrays)] {
				c.gather(param.Numbers[float32](block.Arrays[k])[at*c.width:], places)
			}
		}
	})
}

func (t *table) write(block *param.Block) {
	var sorted byShard
	sorted.sort(t.idsOf(block))
	parallel.For(t.threads, shards, func(i int) {
		b := tableBenches.Get().(*tableBench)
		defer tableBenches.Put(b)
		ids, from := sorted.within(i, i+1)
		for at, id := range ids {
			if at%maxBatchRows == 0 { // only to prefetch the buckets
				t.locate(b, ids[at:min(at+maxBatchRows, len(ids))], 0)
			}
			place := t.add(id)
			for k, c := range t.columns {
				copyRow(floats(place, c.offset, c.width), param.Numbers[float32](block.Arrays[k])[int(from[at])*c.width:][:c.width])
			}
		}
	})
}
