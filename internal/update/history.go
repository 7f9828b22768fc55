package update

import (
	"slices"

	"github.com/gradmesh/gradmesh/internal/param"
)

// A History is some consecutive ticks of one rule, without a pointer for each.
type History struct {
	moments []moment
	scalars []float64
	rates   []float64 // lent out, so never overwritten
}

// Len returns the number of ticks.
func (h *History) Len() int { return len(h.moments) }

// Size returns the memory that they take, in ticks of a built-in rule.
func (h *History) Size() int { return len(h.moments) + len(h.scalars)/4 }

// Add appends a copy of a tick.
func (h *History) Add(t *Tick) {
	h.moments, h.scalars, h.rates = append(h.moments, t.moment), append(h.scalars, t.scalars...), append(h.rates, t.given)
}

// At returns a tick, which is good until the history is cleared.
func (h *History) At(i int) Tick {
	if len(h.scalars) == 0 {
		return Tick{moment: h.moments[i]}
	}
	each := len(h.scalars) / len(h.moments)
	return Tick{moment: h.moments[i], scalars: h.scalars[i*each:][:each]}
}

// Drop forgets the last tick.
func (h *History) Drop() {
	n := h.Len() - 1
	h.moments, h.scalars, h.rates = h.moments[:n], h.scalars[:len(h.scalars)/h.Len()*n], slices.Clip(h.rates[:n])
}

// Clear forgets every tick.
func (h *History) Clear() { h.moments, h.scalars, h.rates = h.moments[:0], h.scalars[:0], nil }

// Rates returns a number for each tick, from which HistoryOf makes it again. They never change.
func (h *History) Rates() []float64 { return h.rates }

// HistoryOf returns the ticks that led up to a version, at the given Rates.
func (r *Rule[T]) HistoryOf(version uint64, rates []float64) (h History) {
	var t Tick
	for i, rate := range rates {
		r.TickAt(&t, version-uint64(len(rates)-i), param.NewRate(rate, true))
		h.Add(&t)
	}
	return h
}
