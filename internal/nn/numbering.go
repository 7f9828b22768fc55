package nn

import "math/bits"

// A numbering gives ids the numbers 0, 1, 2 and so on as it meets them.
type numbering struct {
	slots  []int32  // an open-addressing index of places in ids; 0 if empty
	ids    []uint64 // place 0 is a sentinel
	counts []int32  // likewise
	n      int32    // the first free place
	shift  uint
}

// reset forgets every id, and makes room for the given number.
func (d *numbering) reset(most int) {
	width := bits.Len(uint(2 * most))
	d.slots, d.ids, d.counts = sized(d.slots, 1<<width), sized(d.ids, most+2), sized(d.counts, most+2)
	d.n, d.shift = 1, uint(64-width)
	clear(d.slots)
	clear(d.counts)
}

// number sets dst to the ids' numbers. Whether an id is new is a coin toss, so
// no branch asks: an empty slot leads to the sentinel, which always matches.
func (d *numbering) number(dst []int32, ids []uint64) {
	slots, known, counts, n, shift := d.slots, d.ids, d.counts[:len(d.ids)], d.n, d.shift&63
	dst = dst[:len(ids)]
	for i, id := range ids {
		known[0], known[n] = id, id
		at := (id ^ id>>32) * 0x9e3779b97f4a7c15 >> shift
		for known[slots[at]] != id {
			at = (at + 1) & uint64(len(slots)-1)
		}
		place := slots[at]
		fresh := (place - 1) >> 31 // all ones if the slot is empty
		place, n = place|n&fresh, n-fresh
		slots[at], dst[i] = place, place-1
		counts[place]++
	}
	d.n = n
}

// distinct returns the ids by number.
func (d *numbering) distinct() []uint64 { return d.ids[1:d.n] }

// occurrences returns how often each was met.
func (d *numbering) occurrences() []int32 { return d.counts[1:d.n] }
