package store

import (
	"cmp"
	"slices"

	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
)

// A table that replays keeps the ticks of its recent steps, and each row keeps
// its age: how many of those it has taken. The rest it takes late, with a zero
// gradient, when it is next needed.

// maxHistory is the most steps that a table takes before it settles unasked. It
// bounds the history's memory, and keeps an age exact in a float32.
const maxHistory = 1 << 20

func (t *table) age(place *float32) *float32 { return float(place, len(t.blank)-1) }

func (t *table) isStale(place *float32) bool { return int(*t.age(place)) < t.history.Len() }

func (t *table) setAge(places []*float32, age int) {
	if t.replays {
		for _, place := range places {
			*t.age(place) = float32(age)
		}
	}
}

// catchUp brings a batch of rows up to date, in place.
func (t *table) catchUp(b *tableBench, places []*float32) {
	if !t.replays {
		return
	}
	b.stale = b.stale[:0]
	for _, place := range places {
		if t.isStale(place) {
			b.stale = append(b.stale, place)
		}
	}
	t.replay(b)
}

// replay brings the rows in b.stale up to date. With the furthest behind
// first, those that missed a step are a prefix, and take it as one span.
func (t *table) replay(b *tableBench) {
	stale := b.stale
	if len(stale) == 0 {
		return
	}
	slices.SortFunc(stale, func(x, y *float32) int { return cmp.Compare(*t.age(x), *t.age(y)) })
	t.gather(b, stale)
	b.scratch = resize(b.scratch, len(stale)*t.dim)
	behind := 0
	for age := int(*t.age(stale[0])); age < t.history.Len(); age++ {
		for behind < len(stale) && int(*t.age(stale[behind])) <= age {
			behind++
		}
		zeros := b.scratch[:behind*t.dim]
		clear(zeros)
		t.rule.Apply(t.history.At(age), t.spanOf(b, behind), zeros, nil, 1, zeros)
	}
	t.scatter(b, stale, t.history.Len())
}

// settle brings every row up to date and forgets the history. No value that a
// caller can read changes.
func (t *table) settle() {
	if t.bound > 0 {
		t.createAll()
	}
	parallel.For(t.threads, param.Shards, func(i int) {
		s, b := &t.shards[i], tableBenches.Get().(*tableBench)
		defer tableBenches.Put(b)
		for from := 0; from < s.rows; from += t.batch {
			places := b.places[:min(t.batch, s.rows-from)]
			for k := range places {
				places[k] = t.place(s, uint32(from+k+1))
			}
			t.catchUp(b, places)
			t.setAge(places, 0)
		}
	})
	t.history.Clear()
}

// createAll gives each id of a bounded table's share a row, as without the
// history there is no other way to know the values of those never pushed.
func (t *table) createAll() {
	missing := false
	for i := t.share.First; i < t.share.End; i++ {
		missing = missing || t.shards[i].rows < t.expected[i]
	}
	if !missing {
		return
	}
	b := tableBenches.Get().(*tableBench)
	defer tableBenches.Put(b)
	for from := 0; from < t.bound; from += maxBatchRows {
		b.ids = countFrom(b.ids, from, min(maxBatchRows, t.bound-from))
		b.ids = slices.DeleteFunc(b.ids, t.isForeign)
		t.locate(b, b.ids, 0)
		for _, i := range b.missing {
			t.start(t.add(b.ids[i]), b.ids[i])
		}
	}
}
