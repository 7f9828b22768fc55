package data

import (
	"iter"
	"sort"
)

// A deal is one window of an epoch. The chunks are permuted and dealt into
// windows of equal size, and the entries of each window shuffled.
type deal struct {
	chunks []int64
	order  draws
	skip   int64 // entries, once shuffled
}

// deals returns an epoch's windows, leaving out so many entries at the start.
func (c *Cache) deals(seed uint64, epoch int, skip int64) iter.Seq[deal] {
	return func(yield func(deal) bool) {
		if skip >= c.size.Entries {
			return
		}
		chunkOrder := newDraws(seed, drawChunks).sub(uint64(epoch))
		entryOrder := newDraws(seed, drawWindow).sub(uint64(epoch))
		n := c.chunkCount()
		windows := (n + c.size.WindowChunks - 1) / c.size.WindowChunks
		short := chunkOrder.unpermute(n-1, n) // the place of the one chunk that need not be full
		entriesBefore := func(window int64) int64 {
			chunks := window * n / windows
			if short < chunks {
				return c.size.Entries - (n-chunks)*c.size.ChunkEntries
			}
			return chunks * c.size.ChunkEntries
		}
		var d deal
		first := sort.Search(int(windows), func(i int) bool { return entriesBefore(int64(i)+1) > skip })
		for i := int64(first); i < windows; i++ {
			d = deal{d.chunks[:0], entryOrder.sub(uint64(i)), max(0, skip-entriesBefore(i))}
			for j := i * n / windows; j < (i+1)*n/windows; j++ {
				d.chunks = append(d.chunks, chunkOrder.permute(j, n))
			}
			if !yield(d) {
				return
			}
		}
	}
}

// shuffle takes the entries of d's chunks, and leaves those that are not skipped.
func shuffle[T any](entries []T, d deal) []T {
	for j := int64(len(entries)) - 1; j > 0; j-- {
		k := d.order.below(j, j+1)
		entries[j], entries[k] = entries[k], entries[j]
	}
	if d.skip > 0 {
		return append(entries[:0], entries[d.skip:]...)
	}
	return entries
}

// Shuffled is InOrder in the order of one epoch, after so many entries. Skipping takes no time.
func (c *Cache) Shuffled(seed uint64, epoch int, skip int64, use func(records [][]byte) error) error {
	var w window
	for d := range c.deals(seed, epoch, skip) {
		if err := w.load(c, d.chunks...); err != nil {
			return err
		}
		w.entries = shuffle(w.entries, d)
		if err := use(w.records(c)); err != nil {
			return err
		}
	}
	return nil
}

// Order returns the entries that Shuffled would, by their numbers from 0.
func (c *Cache) Order(seed uint64, epoch int, skip int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		var entries []int64
		for d := range c.deals(seed, epoch, skip) {
			entries = entries[:0]
			for _, chunk := range d.chunks {
				for i := chunk * c.size.ChunkEntries; i < min((chunk+1)*c.size.ChunkEntries, c.size.Entries); i++ {
					entries = append(entries, i)
				}
			}
			for _, entry := range shuffle(entries, d) {
				if !yield(entry) {
					return
				}
			}
		}
	}
}
