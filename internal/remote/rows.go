package remote

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	maxPullIDs = 1 << 30
	// A pull's rows come in answers of this size, so that reading them on the
	// server overlaps with receiving them.
	answerBytes = 256 << 10
)

func (p *parameter) pullRows(c *call, pull link.Pull) error {
	if len(pull.IDs) > maxPullIDs {
		return fmt.Errorf("%w: %d ids in one pull; the most is %d", param.ErrLimit, len(pull.IDs), maxPullIDs)
	}
	head := wire.Header{Op: wire.Pull}
	if pull.UnseenAsZero {
		head.Flags = wire.UnseenAsZero
	}
	c.ids.fill(pull.IDs, len(p.handles))
	c.dst = pull.Dst
	each := max(1, answerBytes/max(8, p.rowBytes))
	for server, share := range c.ids.shares {
		for from := 0; from < len(share.ids); from += each {
			to := min(from+each, len(share.ids))
			r := p.request(c, server, head)
			r.payload.Raw(param.Bytes(share.ids[from:to]))
			if first, last := int(share.places[from]), int(share.places[to-1]); last-first == to-1-from {
				r.dst = pull.Dst[first*p.rowBytes : (last+1)*p.rowBytes]
			} else {
				r.dst, r.places = pull.Dst, share.places[from:to]
			}
		}
	}
	if len(c.requests) == 0 {
		p.request(c, 0, head) // it still waits for this client's pushes
	}
	return nil
}

// pushRows adds the sum of c's tree to each server's request. A server with no
// row in it hears of the step all the same.
func (p *parameter) pushRows(c *call, firstLane int) error {
	for server, r := range c.requests {
		partial := wire.Partial{FirstLane: firstLane, Weight: c.tree.Weight}
		if l := lent(&c.tree); l != nil && len(p.handles) == 1 && c.ids.distinct(l.IDs) {
			partial.IDs, partial.Values, partial.Counts = l.IDs, l.Values, l.Counts
		} else {
			sum := c.newSum()
			sum.Of(p.form, &c.tree, param.ShareOf(server, len(p.handles)), p.link.options.Threads)
			partial.IDs, partial.Values, partial.Counts = sum.IDs, sum.Values, sum.Counts
		}
		if size := r.payload.Len() + partial.Size(); size > wire.MaxPayloadBytes {
			return fmt.Errorf("%w: one server's rows take %d bytes; the most in a push is %d", param.ErrLimit, size, wire.MaxPayloadBytes)
		}
		r.payload.AddPartial(&partial)
	}
	return nil
}

// An idPlan is a list of ids without its repeats, dealt to the servers.
type idPlan struct {
	shares  []idShare // for each server
	repeats []repeat
	seen    []int32 // a hash table of first places, plus 1
}

type idShare struct {
	ids    []uint64
	places []int32 // where each first stands in the list; ascending
}

type repeat struct{ place, first int32 }

func (pl *idPlan) reset(ids int) (mask uint64) {
	size := 2 << bits.Len(uint(ids+ids/2))
	pl.seen = slices.Grow(pl.seen[:0], size)[:size]
	clear(pl.seen)
	return uint64(size - 1)
}

// enter returns where the id at a place was first seen.
func enter(seen []int32, mask uint64, ids []uint64, place int, hash uint64) (first int32) {
	for slot := hash & mask; ; slot = (slot + 1) & mask {
		if seen[slot] == 0 {
			seen[slot] = int32(place + 1)
			return int32(place)
		} else if ids[seen[slot]-1] == ids[place] {
			return seen[slot] - 1
		}
	}
}

func (pl *idPlan) fill(ids []uint64, servers int) {
	mask := pl.reset(len(ids))
	pl.shares, pl.repeats = slices.Grow(pl.shares[:0], servers)[:servers], pl.repeats[:0]
	for i := range pl.shares {
		s := &pl.shares[i]
		s.ids, s.places = s.ids[:0], s.places[:0]
	}
	for place, id := range ids {
		hash := param.HashOf(id)
		if first := enter(pl.seen, mask, ids, place, hash); int(first) != place {
			pl.repeats = append(pl.repeats, repeat{int32(place), first})
		} else {
			s := &pl.shares[param.ServerOf(param.ShardOf(hash), servers)]
			s.ids, s.places = append(s.ids, id), append(s.places, first)
		}
	}
}

// distinct reports whether no id is repeated.
func (pl *idPlan) distinct(ids []uint64) bool {
	mask := pl.reset(len(ids))
	for place, id := range ids {
		if int(enter(pl.seen, mask, ids, place, param.HashOf(id))) != place {
			return false
		}
	}
	return true
}

func (pl *idPlan) fillRepeats(rows []byte, rowBytes int) {
	for _, r := range pl.repeats {
		copy(rows[int(r.place)*rowBytes:][:rowBytes], rows[int(r.first)*rowBytes:])
	}
}

// scatter copies rows to the given places in dst.
func scatter(dst, rows []byte, places []int32, rowBytes int) {
	for i, place := range places {
		copy(dst[int(place)*rowBytes:][:rowBytes], rows[i*rowBytes:])
	}
}
