package feed

import (
	"os"

	"github.com/gradmesh/gradmesh/internal/data"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// A Loan lets another process stream a Set's training records, in the same
// order and with no first pass. It survives JSON.
type Loan struct {
	Encoder *feature.Encoder
	Seed    uint64
	Cache   *data.CacheSize // nil without shuffling, which needs the rest

	Paths                     []string
	Format                    data.Format
	Split                     data.Split
	SkipBadRows, ValidSkipped int
}

// Lend returns a loan, and the open files that go with it. They stay the set's.
func (s *Set) Lend() (Loan, []*os.File) {
	l := Loan{Encoder: s.Encoder, Seed: s.config.Seed, ValidSkipped: s.validSkipped}
	if s.train != nil {
		size, files := s.train.Lend()
		l.Cache = &size
		return l, files
	}
	// A glob might match other files by now.
	for _, h := range s.source.files.Headers {
		l.Paths = append(l.Paths, h.Path)
	}
	l.Format, l.Split, l.SkipBadRows = s.Format, s.split, s.config.SkipBadRows
	return l, nil
}

// Borrow returns a set that has only training records. It takes over the files.
func Borrow(l Loan, files []*os.File, threads int) (*Set, error) {
	s := &Set{Encoder: l.Encoder, config: Config{Seed: l.Seed, SkipBadRows: l.SkipBadRows}, split: l.Split, validSkipped: l.ValidSkipped}
	if l.Cache != nil {
		s.train, s.TrainRecords = data.Borrow(*l.Cache, files), l.Cache.Records
		return s, nil
	}
	opened, err := data.Open(l.Paths, l.Format)
	if err != nil {
		return nil, err
	}
	s.source, err = newSource(opened, l.Encoder, feature.Training, threads)
	return s, err
}
