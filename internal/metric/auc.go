package metric

import (
	"cmp"
	"math"
	"slices"
)

// maxTies bounds the distinct scores that a roc tells apart. Past it, it
// drops their last bits, so that close scores tie.
const maxTies = 1 << 19

// A tie is the examples that share a score.
type tie struct {
	score              uint32 // ordered as the scores are
	positive, negative float64
}

// A roc gathers the area under the ROC curve.
type roc struct {
	ties    []tie
	dropped uint32 // a mask of the scores' last bits
}

func (r *roc) add(score float32, positive bool, weight float64) {
	t := tie{score: math.Float32bits(score) | 1<<31, negative: weight}
	if score < 0 {
		t.score = ^t.score
	}
	if positive {
		t.positive, t.negative = weight, 0
	}
	if r.ties = append(r.ties, t); len(r.ties) == 2*maxTies {
		r.merge()
	}
}

func (r *roc) merge() {
	// Ordered in full, so that the sums do not depend on the sort's algorithm.
	slices.SortFunc(r.ties, func(a, b tie) int {
		if a.score != b.score {
			return cmp.Compare(a.score, b.score)
		}
		return cmp.Or(cmp.Compare(a.positive, b.positive), cmp.Compare(a.negative, b.negative))
	})
	for {
		merged := r.ties[:0]
		for _, t := range r.ties {
			t.score &^= r.dropped
			if last := len(merged) - 1; last >= 0 && merged[last].score == t.score {
				merged[last].positive += t.positive
				merged[last].negative += t.negative
			} else {
				merged = append(merged, t)
			}
		}
		if r.ties = merged; len(merged) <= maxTies {
			return
		}
		r.dropped = r.dropped<<1 | 1
	}
}

// auc returns the chance that a positive outscores a negative, with a tie
// counting half; NaN without both.
func (r *roc) auc() float64 {
	r.merge()
	var area, positive, negative float64
	for _, t := range r.ties {
		area += float64(t.positive * (negative + float64(t.negative/2)))
		positive, negative = positive+t.positive, negative+t.negative
	}
	return area / float64(positive*negative)
}
