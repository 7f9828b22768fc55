package nn

import "math/bits"

// A numbering gives ids the numbers 0, 1, 2 and so on as it meets them.
type numbering struct {
	slots []int32  // an open-addressing index of places in ids; 0 if empty
	ids   []uint64 // place 0 is a sentinel
	n     int32    // the first free place
}

// reset forgets every id, and makes room for the given number.
func (d *numbering) reset(most int) {
	d.slots, d.ids, d.n = sized(d.slots, 1<<bits.Len(uint(most+most/2))), sized(d.ids, most+2), 1
	clear(d.slots)
}

// number sets dst to the ids' numbers. Whether an id is new is a coin toss, so
// no branch asks: an empty slot leads to the sentinel, which always matches.
func (d *numbering) number(dst []int32, ids []uint64) {
	slots, known, n, mask := d.slots, d.ids, d.n, uint64(len(d.slots)-1)
	dst = dst[:len(ids)]
	for i, id := range ids {
		known[0] = id
		high, low := bits.Mul64(id, 0x9e3779b97f4a7c15)
		at := (high ^ low>>32) & mask
		place := slots[at]
		for ; known[place] != id; place = slots[at] {
			at = (at + 1) & mask
		}
		fresh := (place - 1) >> 31 // all ones if the slot is empty
		place, n = place|n&fresh, n-fresh
		slots[at], known[place], dst[i] = place, id, place-1
	}
	d.n = n
}

// distinct returns the ids by number.
func (d *numbering) distinct() []uint64 { return d.ids[1:d.n] }
