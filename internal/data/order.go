package data

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/gradmesh/gradmesh/internal/kernel"
)

// What a random draw is for, so that one seed gives each its own numbers.
const (
	drawHoldout = 1
	drawChunks  = 2
	drawWindow  = 3
	drawSample  = 4
)

// draws is a sequence of random numbers that can be read at any position.
type draws uint64

func newDraws(seed, purpose uint64) draws { return draws(kernel.Mix64(seed)).sub(purpose) }

func (d draws) sub(i uint64) draws {
	return draws(kernel.Mix64(uint64(d) + (i+1)*0x9e3779b97f4a7c15))
}

// below returns number i of the sequence, scaled to [0, n).
func (d draws) below(i, n int64) int64 {
	scaled, _ := bits.Mul64(uint64(d.sub(uint64(i))), uint64(n))
	return int64(scaled)
}

// permute returns where i goes in a permutation of [0, n) that takes no memory:
// a Feistel network over the next power of four, repeated until it lands below n.
func (d draws) permute(i, n int64) int64 { return d.feistel(i, n, false) }

// unpermute is the inverse of permute.
func (d draws) unpermute(i, n int64) int64 { return d.feistel(i, n, true) }

func (d draws) feistel(i, n int64, back bool) int64 {
	const rounds = 6
	half := (bits.Len64(uint64(n-1)) + 1) / 2
	mask := uint64(1)<<half - 1
	for {
		left, right := uint64(i)>>half, uint64(i)&mask
		for round := range uint64(rounds) {
			if back {
				left, right = right^uint64(d.sub(left*rounds+rounds-1-round))&mask, left
			} else {
				left, right = right, left^uint64(d.sub(right*rounds+round))&mask
			}
		}
		if i = int64(left<<half | right); i < n {
			return i
		}
	}
}

// SampleSlot returns the slot that a record takes in a uniform sample of size
// records, in place of an earlier one, or -1 if it is left out.
func SampleSlot(seed uint64, record int64, size int) int {
	if record < int64(size) {
		return int(record)
	}
	if slot := newDraws(seed, drawSample).below(record, record+1); slot < int64(size) {
		return int(slot)
	}
	return -1
}

// Holdout says which share of the training records is kept for validation.
type Holdout struct {
	Millionths int64
	Last       bool // the end of the data, not a seeded choice
}

// Million is the whole, in the unit of a Holdout.
const Million = 1_000_000

// ParseHoldout reads "10%", "last:20%" or "none".
func ParseHoldout(text string) (Holdout, error) {
	if text == "none" {
		return Holdout{}, nil
	}
	share, last := strings.CutPrefix(text, "last:")
	share, ok := strings.CutSuffix(share, "%")
	percent, err := strconv.ParseFloat(share, 64)
	if !ok || err != nil || !(percent >= 0.0001 && percent <= 99.9999) {
		return Holdout{}, SettingErrorf("holdout %q: want auto, none, or a share between 0 and 100%% such as 10%% or last:20%%", text)
	}
	return Holdout{Millionths: int64(float64(percent*(Million/100)) + 0.5), Last: last}, nil
}

// Split tells held-out records from the others by their numbers.
type Split struct {
	From, To int64 // no record outside is held out
	Held, Of int64 // inside, Held of every Of records are
	Draws    draws
}

// Split applies h to the first n records.
func (h Holdout) Split(seed uint64, n int64) Split {
	if h.Last {
		return Split{From: n - (n*h.Millionths+Million/2)/Million, To: n, Held: 1, Of: 1}
	}
	return Split{To: n, Held: h.Millionths, Of: Million, Draws: newDraws(seed, drawHoldout)}
}

// Thin lowers the share of a seeded split so that it holds no more than about limit records.
func (s Split) Thin(limit int64) Split {
	if s.To*s.Held/s.Of > limit {
		s.Held, s.Of = limit, s.To
	}
	return s
}

// Holds reports whether a record is held out. The records are cut into equal
// runs and one is drawn from each, so the share is exact in any part of the data.
func (s Split) Holds(record int64) bool {
	if record < s.From || record >= s.To || s.Held == 0 {
		return false
	}
	run := record * s.Held / s.Of
	start, end := (run*s.Of+s.Held-1)/s.Held, ((run+1)*s.Of+s.Held-1)/s.Held
	return record == start+s.Draws.below(run, end-start)
}
