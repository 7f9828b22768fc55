package nn

import (
	"reflect"
	"slices"

	"github.com/gradmesh/gradmesh/internal/feature"
)

// A lookup is the way that a parameter's layers pick its rows. Parameters with
// the same lookup share one plan.
type lookup struct {
	reads []read
	bound uint64 // of ids; zero for none
	wide  bool   // some parameter has more than one number a row
}

// A read is one layer's part of a lookup.
type read struct {
	columns []column
	pool    string
	numbers bool // the id is the column's place in columns, and its number is the weight
}

type column struct {
	feature.Column
	at int // in the batch
}

func (r *read) ragged() bool {
	return slices.ContainsFunc(r.columns, func(c column) bool { return c.Kind.Ragged() })
}

// weighted reports whether any pick can have a factor other than one.
func (r *read) weighted() bool {
	return r.numbers || r.pool == poolMean && r.ragged() ||
		slices.ContainsFunc(r.columns, func(c column) bool { return c.Kind == feature.Bag })
}

func (b *builder) shareLookups() {
	for _, p := range b.Params {
		if !p.ByRow() {
			continue
		}
		same := func(l *lookup) bool { return l.bound == p.Rows && reflect.DeepEqual(l.reads, p.reads) }
		if p.lookup = slices.IndexFunc(b.lookups, same); p.lookup < 0 {
			p.lookup, b.lookups = len(b.lookups), append(b.lookups, &lookup{reads: p.reads, bound: p.Rows})
		}
		if p.Cols > 1 {
			b.lookups[p.lookup].wide = true
		}
	}
}
