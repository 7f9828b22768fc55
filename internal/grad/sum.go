package grad

import (
	"sync"

	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
)

// A Sum is several pushes made into one. It has its own memory, and reuses it.
type Sum struct {
	IDs    []uint64
	Values []byte
	Counts []float32 // nil unless the rule needs them

	memory   rows
	bytes    []byte
	distinct [param.Shards]int // ids in each group

	// The arguments of Of, for the threads that share its work, and that work
	// bound once to save an allocation a call.
	form               *Form
	tree               *Tree
	groups             Groups
	addGroup, addPiece func(int)
}

// A sumBench is one thread's working memory for a sum.
type sumBench struct {
	merger merger
	adder  Adder
}

var sumBenches = sync.Pool{New: func() any { return new(sumBench) }}

// Of makes s the sum of a tree, along it. For a table that is each distinct id
// of the share's shards once. It does not check for overflow. No load of the
// tree may have borrowed s's memory, and s must not be copied once it is used.
func (s *Sum) Of(f *Form, t *Tree, share param.Share, threads int) {
	if s.addPiece == nil {
		s.addGroup, s.addPiece = s.sumGroup, s.sumPiece
	}
	s.form, s.tree = f, t
	if f.table {
		s.sumRows(share, threads)
	} else {
		s.sumValues(threads)
	}
	s.form, s.tree = nil, nil
}

// sumRows has each group merged where it would lie if no id were repeated, and
// then closes the gaps. So distinct ids are copied only once.
func (s *Sum) sumRows(share param.Share, threads int) {
	f := s.form
	s.groups = GroupsIn(s.tree, share)
	s.memory.resize(f, entriesIn(s.tree, share))
	parallel.For(threads, s.groups.Len(), s.addGroup)
	n := 0
	for i, distinct := range s.distinct[:s.groups.Len()] {
		if at, _ := s.placeOf(i); at != n {
			dst, src := s.memory.slice(f, n, n+distinct), s.memory.slice(f, at, at+distinct)
			copy(dst.IDs, src.IDs)
			copy(dst.Values, src.Values)
			copy(dst.Counts, src.Counts)
		}
		n += distinct
	}
	all := s.memory.slice(f, 0, n)
	s.IDs, s.Values, s.Counts = all.IDs, param.Bytes(all.Values), all.Counts
}

// placeOf returns the rows of memory in which a group is merged.
func (s *Sum) placeOf(group int) (from, to int) {
	shards := s.groups.Shards(group)
	from = entriesIn(s.tree, param.Share{First: s.groups.share.First, End: shards.First})
	return from, from + entriesIn(s.tree, shards)
}

func (s *Sum) sumGroup(i int) {
	b := sumBenches.Get().(*sumBench)
	defer sumBenches.Put(b)
	from, to := s.placeOf(i)
	s.distinct[i] = b.merger.merge(s.memory.slice(s.form, from, to), s.form, s.tree, s.groups.Shards(i))
}

// pieceValues is how many of a tensor's values a thread adds up at a time.
const pieceValues = 64 * SpanValues

func (s *Sum) sumValues(threads int) {
	f := s.form
	s.bytes = resize(s.bytes, f.values*f.size)
	s.IDs, s.Values, s.Counts = nil, s.bytes, nil
	if f.counted {
		s.memory.Counts = resize(s.memory.Counts, f.values/f.dim)
		s.Counts = s.memory.Counts
	}
	parallel.For(threads, pieces(f.values, pieceValues), s.addPiece)
}

func (s *Sum) sumPiece(i int) {
	b := sumBenches.Get().(*sumBench)
	defer sumBenches.Put(b)
	f := s.form
	for from, end := i*pieceValues, min((i+1)*pieceValues, f.values); from < end; from += SpanValues {
		to := min(from+SpanValues, end)
		copy(s.Values[from*f.size:], b.adder.Values(f, s.tree, from, to))
		if f.counted {
			copy(s.Counts[from/f.dim:], b.adder.Counts(s.tree, from/f.dim, to/f.dim))
		}
	}
}
