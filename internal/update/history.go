package update

// A History is some consecutive ticks of one rule, without a pointer for each.
type History struct {
	moments []moment
	scalars []float64
}

// Len returns the number of ticks.
func (h *History) Len() int { return len(h.moments) }

// Size returns the memory that they take, in ticks of a built-in rule.
func (h *History) Size() int { return len(h.moments) + len(h.scalars)/4 }

// Add appends a copy of a tick.
func (h *History) Add(t *Tick) {
	h.moments, h.scalars = append(h.moments, t.moment), append(h.scalars, t.scalars...)
}

// At returns a tick, which is good until the history is cleared.
func (h *History) At(i int) Tick {
	if len(h.scalars) == 0 {
		return Tick{moment: h.moments[i]}
	}
	each := len(h.scalars) / len(h.moments)
	return Tick{h.moments[i], h.scalars[i*each:][:each]}
}

// Clear forgets every tick.
func (h *History) Clear() { h.moments, h.scalars = h.moments[:0], h.scalars[:0] }
