package store

import (
	"math/bits"
	"sync"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
)

const (
	pageBytes    = 32 << 10 // at most, unless one row is longer
	maxBatchRows = 512
	batchValues  = 8192             // at most, unless one row is longer
	pullRows     = 8 * maxBatchRows // how many a thread takes at a time
)

// A table is rows in shards. A row is its values, then each slot of its state,
// then its age if the table replays.
//
// Rows are handled in batches, stage by stage: find every bucket, then every
// row, then copy. Each stage prefetches for the next, so that the cache misses
// of a whole batch overlap.
type table struct {
	shards [shards]shard

	rule        *update.Rule[float32]
	initializer *param.Initializer[float32]
	threads     int
	dim, bound  int
	columns     []column  // the values, then the slots
	blank       []float32 // a new row, with zeros for values
	pageShift   uint      // a page has 1<<pageShift rows
	batch       int       // rows in a batch

	indexes, pages arena

	replays     bool
	history     []update.Tick // if it replays: the steps since it last settled
	settleEvery int           // maxHistory, but for tests

	taking
	applyGroup func(int) // applyOne, bound once to save an allocation a step
}

// A column is where one array lies within a row.
type column struct{ offset, width int }

func newTable(r param.Record, rule *update.Rule[float32], threads int) *table {
	t := &table{
		rule: rule, initializer: param.NewInitializer[float32](&r.Spec), threads: threads, dim: r.Dim(), bound: r.Bound(),
		replays: r.Idle == param.Replay && r.Optimizer.MovesIdleRows(), settleEvery: maxHistory,
	}
	t.applyGroup = t.applyOne
	for i, width := range arrayWidths(rule, t.dim) {
		t.columns = append(t.columns, column{len(t.blank), width})
		t.blank = append(t.blank, make([]float32, width)...)
		if i > 0 {
			setAll(t.blank[len(t.blank)-width:], float32(rule.Slots()[i-1].Initial))
		}
	}
	if t.replays {
		t.blank = append(t.blank, 0)
	}
	t.pageShift = uint(bits.Len(uint(max(1, pageBytes/4/len(t.blank)))) - 1)
	t.batch = min(max(1, batchValues/t.dim), maxBatchRows)
	for i := range t.shards {
		t.shards[i].buckets, t.shards[i].pages = noBuckets, []*float32{&t.blank[0]}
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

// add makes room for the row of an id that the table does not hold.
func (t *table) add(id uint64) *float32 {
	s := &t.shards[shardOf(hashOf(id))]
	if s.rows == s.room {
		s.grow(&t.indexes, nextRoom(s.room))
	}
	if s.rows == (len(s.pages)-1)<<t.pageShift {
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
	search  search
	rows    []float32 // stand-ins for rows that a reader may not create or change
	missing []int32   // positions in the batch
	stale   []*float32
	ids     []uint64
	arrays  [1 + update.MaxSlots][]float32
	span    update.Span[float32]
	scratch []float32
	group   group
}

var tableBenches = sync.Pool{New: func() any { return new(tableBench) }}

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

func (t *table) peak(tr *tree) float32 {
	var g group
	var peak float32
	for i := range groupsIn(tr) {
		g.sum(tr, i, t.dim)
		peak = max(peak, kernel.Peak(g.grads[:g.distinct*t.dim]))
	}
	return peak
}

func (t *table) apply(tr *tree, divisor float32, tick update.Tick) {
	t.taking = taking{tr, divisor, tick}
	parallel.For(t.threads, groupsIn(tr), t.applyGroup)
	t.taking = taking{}
	if t.replays {
		if t.history = append(t.history, tick); len(t.history) == t.settleEvery {
			t.settle()
		}
	}
}

// applyOne updates the rows of one group. Copying them into flat arrays and
// back lets one set of kernels serve every rule and every width.
func (t *table) applyOne(i int) {
	b := tableBenches.Get().(*tableBench)
	defer tableBenches.Put(b)
	g := &b.group
	g.sum(t.tree, i, t.dim)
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
func (t *table) spanOf(b *tableBench, rows int) *update.Span[float32] {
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
	kernel.Collect(dst, places, c.offset, c.width)
}

func (c column) scatter(places []*float32, src []float32) {
	kernel.Deposit(places, src, c.offset, c.width)
}

// copyRow is copy, without the cost of a call for rows of one number.
func copyRow(dst, src []float32) {
	if len(src) == 1 {
		dst[0] = src[0]
	} else {
		copy(dst, src)
	}
}
