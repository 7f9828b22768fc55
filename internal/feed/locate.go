package feed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gradmesh/gradmesh/internal/data"
)

// runsNamed bounds the length of what Locate says.
const runsNamed = 3

// A run is records of one file between which no other is trained on.
type run struct {
	header      *data.Header
	first, last int64 // lines
}

// Locate says where in the files a part of a batch is, as in "a.csv lines 12, 977, 4031 and 125 more".
// Of a batch of whole groups it gives all. It reads the files again.
func (s *Set) Locate(ctx context.Context, epoch int, number int64, batch int, part func(n int) (first, end int)) (string, error) {
	if s.source == nil {
		return "", errors.New("a borrowed cache does not know its files")
	}
	wanted, left, err := s.identify(ctx, epoch, number, batch, part)
	if err != nil {
		return "", err
	} else if left == 0 {
		return "no rows", nil
	}
	var runs []run
	seen, previous := uint64(0), false
	err = s.scanTrain(ctx, visitor{
		row: func(record []byte, h *data.Header, row *data.Row) error {
			key := seen
			if seen++; s.grouped() {
				key = s.Encoder.Group(record)
			}
			continues := previous && runs[len(runs)-1].header == h
			switch previous = wanted[key]; {
			case !continues && len(runs) == runsNamed || left == 0:
				return data.ErrStop
			case !previous:
				return nil
			case !continues:
				runs = append(runs, run{header: h, first: row.Line})
			}
			runs[len(runs)-1].last, left = row.Line, left-1
			return nil
		},
		block: func(*data.Block) error { return nil },
	})
	if err == nil && left > 0 && len(runs) < runsNamed {
		err = errors.New("the training files have changed while they were in use")
	}
	return describe(runs, left), err
}

// identify returns the groups of a batch, or else the numbers that its records have among those trained on.
func (s *Set) identify(ctx context.Context, epoch int, number int64, batch int, part func(int) (int, int)) (keys map[uint64]bool, records int, err error) {
	stream := s.TrainFrom(ctx, epoch, number, batch, whole)
	defer stream.Close()
	b, err := stream.Next()
	if errors.Is(err, io.EOF) {
		return nil, 0, fmt.Errorf("the epoch has no batch %d", number)
	} else if err != nil {
		return nil, 0, err
	}
	keys = map[uint64]bool{}
	if s.grouped() {
		for _, group := range b.Groups {
			keys[group] = true
		}
		return keys, b.N, nil
	}
	first, end := part(b.N)
	start := number*int64(batch) + int64(first)
	if s.train == nil {
		for i := range int64(end - first) {
			keys[uint64(start+i)] = true
		}
		return keys, len(keys), nil
	}
	for entry := range s.train.Order(s.config.Seed, epoch, start) {
		if len(keys) == end-first {
			break
		}
		keys[uint64(entry)] = true
	}
	return keys, len(keys), nil
}

func describe(runs []run, more int) string {
	var parts []string
	for i, r := range runs {
		text := fmt.Sprint(r.first)
		if r.last > r.first {
			text += fmt.Sprint(" to ", r.last)
		}
		if i == 0 || runs[i-1].header != r.header {
			unit := r.header.Unit()
			if r.last > r.first || i+1 < len(runs) && runs[i+1].header == r.header {
				unit += "s"
			}
			text = r.header.Path + " " + unit + " " + text
		}
		parts = append(parts, text)
	}
	if more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(parts, ", "), more)
	}
	return strings.Join(parts, ", ")
}
