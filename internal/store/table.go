package store

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
)

const (
	pageBytes    = 32 << 10 // at most, unless one row is longer
	maxBatchRows = 256
	pullRows     = 16 * maxBatchRows // how many a thread takes at a time
)

// A table is rows in shards. A row is its values, then each slot of its state,
// then its age if the table replays.
//
// Rows are handled in batches, stage by stage: find every bucket, then every
// row, then copy. Each stage prefetches for the next, so that the cache misses
// of a whole batch overlap.
type table struct {
	shards [shards]shard

	rule        *update.Rule
	initializer *param.Initializer
	threads     int
	dim, bound  int
	columns     []column  // the values, then the slots
	blank       []float32 // a new row, with zeros for values
	pageShift   uint      // a page has 1<<pageShift rows
	batch       int       // rows in a batch

	indexes, pages arena

	replays bool
	history []update.Tick // if it replays: the steps since it last settled

	// The step being taken, and its two loops' bodies, made once.
	tree                 *tree
	tick                 update.Tick
	divisor              float32
	groups               []group
	sumGroup, applyGroup func(int)
}

// A column is where one array lies within a row.
type column struct{ offset, width int }

func newTable(r param.Record, rule *update.Rule, threads int) *table {
	t := &table{
		rule: rule, initializer: param.NewInitializer(&r.Spec), threads: threads, dim: r.Dim(), bound: r.Bound(),
		replays: r.Idle == param.Replay && r.Optimizer.MovesIdleRows(),
	}
	t.sumGroup, t.applyGroup = t.sumOne, t.applyOne
	for i, width := range arrayWidths(rule, t.dim) {
		t.columns = append(t.columns, column{len(t.blank), width})
		t.blank = append(t.blank, make([]float32, width)...)
		if i > 0 {
			setAll(t.blank[len(t.blank)-width:], rule.Slots()[i-1].Initial)
		}
	}
	if t.replays {
		t.blank = append(t.blank, 0)
	}
	t.pageShift = uint(bits.Len(uint(max(1, pageBytes/4/len(t.blank)))) - 1)
	t.batch = min(max(1, spanValues/t.dim), maxBatchRows)
	for i := range t.shards {
		t.shards[i].buckets = noBuckets
		if share := r.Rows / shards; share > 0 {
			t.shards[i].grow(&t.indexes, share+share/16+1)
		}
	}
	return t
}

func (t *table) free() {
	t.indexes.free()
	t.pages.free()
}

// place returns where a shard keeps a row.
func (t *table) place(s *shard, row uint32) *float32 {
	i, shift := int(row-1), t.pageShift&63
	return float(s.pages[i>>shift], i&(1<<shift-1)*len(t.blank))
}

// add makes room for the row of an id that the table does not hold.
func (t *table) add(id uint64) *float32 {
	s := &t.shards[shardOf(hashOf(id))]
	if s.rows == s.room {
		s.grow(&t.indexes, max(15, s.room+s.room/2))
	}
	if s.rows == len(s.pages)<<t.pageShift {
		page, _ := t.pages.take(4 * len(t.blank) << t.pageShift)
		s.pages = append(s.pages, &viewAs[float32](page)[0])
	}
	s.rows++
	s.enter(id, uint32(s.rows))
	return t.place(s, uint32(s.rows))
}

// start writes a row as it is before its first step.
func (t *table) start(place *float32, id uint64) {
	row := floats(place, 0, len(t.blank))
	t.initializer.Row(row[:t.dim], id)
	copyRow(row[t.dim:], t.blank[t.dim:])
	if t.replays && t.bound == 0 {
		// A bounded table's rows have all been there from the beginning.
		*t.age(place) = float32(len(t.history))
	}
}

// A tableBench is one thread's working memory for a batch of rows.
type tableBench struct {
	places  [maxBatchRows]*float32
	rows    []float32 // stand-ins for rows that a reader may not create or change
	missing []int32   // positions in the batch
	stale   []*float32
	ids     []uint64
	arrays  [1 + update.MaxSlots][]float32
	span    update.Span
	scratch []float32
}

var tableBenches = sync.Pool{New: func() any { return new(tableBench) }}

// locate returns the place of each id's row, and starts fetching its first
// numbers. It lists the ids without a row in b.missing, and gives them the
// blank row, which must not be written.
func (t *table) locate(b *tableBench, ids []uint64, numbers int) []*float32 {
	var hashes [maxBatchRows]uint64
	places := b.places[:len(ids)]
	for i, id := range ids {
		hash := hashOf(id)
		s := &t.shards[shardOf(hash)]
		hashes[i], places[i] = hash, (*float32)(unsafe.Pointer(&s.buckets[s.home(hash)]))
	}
	kernel.Prefetch(places, 1)
	b.missing = b.missing[:0]
	for i, id := range ids {
		s, home := &t.shards[shardOf(hashes[i])], (*bucket)(unsafe.Pointer(places[i]))
		row := home.match(id)
		if row == 0 && home.spilled {
			row = s.find(id, hashes[i])
		}
		if row != 0 {
			places[i] = t.place(s, row)
		} else {
			places[i], b.missing = &t.blank[0], append(b.missing, int32(i))
		}
	}
	kernel.Prefetch(places, 4*numbers)
	return places
}

// view returns the rows of a batch as they are now, without changing the table.
func (t *table) view(b *tableBench, ids []uint64, numbers int, unseenAsZero bool) []*float32 {
	stride := len(t.blank)
	if t.replays {
		numbers = stride
	}
	places := t.locate(b, ids, numbers)
	b.rows = resize(b.rows, len(ids)*stride)
	if !unseenAsZero || t.bound > 0 {
		for _, i := range b.missing {
			places[i] = &b.rows[int(i)*stride]
			t.start(places[i], ids[i])
		}
	}
	if t.replays {
		b.stale = b.stale[:0]
		for i, place := range places {
			if place != &t.blank[0] && t.isStale(place) {
				copy(b.rows[i*stride:], floats(place, 0, stride))
				places[i] = &b.rows[i*stride]
				b.stale = append(b.stale, places[i])
			}
		}
		t.replay(b)
	}
	return places
}

// claim returns the rows of a batch of distinct ids, created and brought up to
// date. The caller must be the only user of their shards.
func (t *table) claim(b *tableBench, ids []uint64) []*float32 {
	places := t.locate(b, ids, len(t.blank))
	for _, i := range b.missing {
		places[i] = t.add(ids[i])
		t.start(places[i], ids[i])
	}
	if t.replays {
		t.catchUp(b, places)
	}
	return places
}

func (t *table) pull(dst []float32, ids []uint64, unseenAsZero bool) {
	if len(ids) <= 2*pullRows {
		t.pullSome(dst, ids, unseenAsZero)
		return
	}
	parallel.For(t.threads, pieces(len(ids), pullRows), func(i int) {
		t.pullSome(dst[i*pullRows*t.dim:], ids[i*pullRows:min((i+1)*pullRows, len(ids))], unseenAsZero)
	})
}

func (t *table) pullSome(dst []float32, ids []uint64, unseenAsZero bool) {
	b := tableBenches.Get().(*tableBench)
	defer tableBenches.Put(b)
	for at := 0; at < len(ids); at += t.batch {
		places := t.view(b, ids[at:min(at+t.batch, len(ids))], t.dim, unseenAsZero)
		t.columns[0].gather(dst[at*t.dim:], places)
	}
}

func (t *table) apply(_ *tree, tick update.Tick, divisor float32) {
	t.tick, t.divisor = tick, divisor
	parallel.For(t.threads, len(t.groups), t.applyGroup)
	if t.replays {
		if t.history = append(t.history, tick); len(t.history) == maxHistory {
			t.settle()
		}
	}
}

// applyOne updates the rows of one group. Copying them into flat arrays and
// back lets one set of kernels serve every rule and every width.
func (t *table) applyOne(i int) {
	g, b := &t.groups[i], tableBenches.Get().(*tableBench)
	defer tableBenches.Put(b)
	for from := 0; from < g.distinct; from += t.batch {
		to := min(from+t.batch, g.distinct)
		places := t.claim(b, g.ids[from:to])
		t.gather(b, places)
		var counts []float32
		if t.rule.NeedsCounts() {
			counts = g.counts[from:to]
		}
		grad := g.grads[from*t.dim : to*t.dim]
		t.rule.Apply(t.tick, t.spanOf(b, len(places)), grad, counts, t.divisor, grad)
		t.scatter(b, places, len(t.history)+1)
	}
}

// gather copies rows into the bench's arrays.
func (t *table) gather(b *tableBench, places []*float32) {
	for i, c := range t.columns {
		b.arrays[i] = resize(b.arrays[i], len(places)*c.width)
		c.gather(b.arrays[i], places)
	}
}

// spanOf returns the first rows of the bench's arrays.
func (t *table) spanOf(b *tableBench, rows int) *update.Span {
	b.span.Values = b.arrays[0][:rows*t.dim]
	for i, c := range t.columns[1:] {
		b.span.State[i] = b.arrays[1+i][:rows*c.width]
	}
	return &b.span
}

// scatter copies the bench's arrays back into rows, which reach the given age.
func (t *table) scatter(b *tableBench, places []*float32, age int) {
	for i, c := range t.columns {
		c.scatter(places, b.arrays[i])
	}
	if t.replays {
		for _, place := range places {
			*t.age(place) = float32(age)
		}
	}
}

func (c column) gather(dst []float32, places []*float32) {
	if c.width == 1 {
		dst = dst[:len(places)]
		for i, place := range places {
			dst[i] = *float(place, c.offset)
		}
		return
	}
	for i, place := range places {
		copy(dst[i*c.width:], floats(place, c.offset, c.width))
	}
}

func (c column) scatter(places []*float32, src []float32) {
	if c.width == 1 {
		src = src[:len(places)]
		for i, place := range places {
			*float(place, c.offset) = src[i]
		}
		return
	}
	for i, place := range places {
		copy(floats(place, c.offset, c.width), src[i*c.width:])
	}
}

// copyRow is copy, without the cost of a call for rows of one number.
func copyRow(dst, src []float32) {
	if len(src) == 1 {
		dst[0] = src[0]
	} else {
		copy(dst, src)
	}
}
