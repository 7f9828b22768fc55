// Package feed makes streams of batches from files. It arranges the passes over
// the data; package data reads it and package feature encodes it.
package feed

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/data"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// Config describes training data.
type Config struct {
	Train, Valid []string // files, folders or globs
	Holdout      string   // "auto" or "", "10%", "last:20%" or "none"
	Shuffle      bool
	SkipBadRows  int // in Train and Valid together
	Format       data.Format
	Spec         feature.Spec
	Hints        feature.Hints
	Seed         uint64
	Threads      int
	CacheDir     string // the system's temporary folder if empty
	// Progress is called during Open, on its goroutine. A file that is read twice counts twice.
	Progress func(bytesDone, bytesTotal int64)
}

// Set is training and validation data, ready to stream. Any number of its streams may be open at once.
type Set struct {
	Encoder      *feature.Encoder
	Format       data.Format // as resolved
	Holdout      string      // as resolved
	Descriptions []string    // a few words on each of the Spec's columns
	Warnings     []string

	TrainRecords int64
	Estimated    bool  // TrainRecords comes from the files' sizes, so no result may depend on it
	ValidRecords int64 // 0 if there is no validation

	config       Config
	source       *source
	split        data.Split
	train, valid *data.Cache // train is nil without shuffling
	validSkipped int
	trainSkipped atomic.Int64
}

// Skipped returns the number of bad rows skipped. Without shuffling it is final once an epoch has ended.
func (s *Set) Skipped() int { return s.validSkipped + int(s.trainSkipped.Load()) }

// Train streams one epoch.
func (s *Set) Train(ctx context.Context, epoch, batch int) *Stream {
	return s.TrainPart(ctx, epoch, batch, func(n int) (first, end int) { return 0, n })
}

// TrainPart streams the same batches as Train. Of a batch of n examples, it may
// leave out those that are not in part(n).
func (s *Set) TrainPart(ctx context.Context, epoch, batch int, part func(n int) (first, end int)) *Stream {
	return newStream(ctx, s.Encoder, batch, func(ctx context.Context, b *batcher) error {
		if s.train != nil {
			return s.train.Shuffled(s.config.Seed, epoch, b.addParts(s.TrainRecords, part))
		}
		bad, number := budget{allowed: s.config.SkipBadRows, spent: s.validSkipped}, int64(-1)
		return s.source.pass(ctx, &bad, visitor{
			row: func(record []byte, _ *data.Header, _ *data.Row) error {
				if record == nil {
					s.sawSkipped(int64(bad.spent - s.validSkipped))
					return nil
				}
				if number++; s.split.Holds(number) {
					return nil
				}
				return b.add(record)
			},
			block: func(*data.Block) error { return b.flush() },
		})
	})
}

// sawSkipped keeps the highest count of any pass over the training files.
func (s *Set) sawSkipped(n int64) {
	for old := s.trainSkipped.Load(); n > old && !s.trainSkipped.CompareAndSwap(old, n); {
		old = s.trainSkipped.Load()
	}
}

// Valid streams the validation records, in the order of their files.
func (s *Set) Valid(ctx context.Context, batch int) *Stream {
	return newStream(ctx, s.Encoder, batch, func(_ context.Context, b *batcher) error { return s.valid.InOrder(b.addAll) })
}

// Close frees the cache. Close the streams first.
func (s *Set) Close() error {
	var errs []error
	for _, c := range []*data.Cache{s.train, s.valid} {
		if c != nil {
			errs = append(errs, c.Close())
		}
	}
	return errors.Join(errs...)
}
