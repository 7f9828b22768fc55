package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/feature"
)

// perID requires that the layer's first input has a row for each id.
func perID(l *Layer, s shape) error {
	if s.items == "" {
		return fmt.Errorf("it needs a vector for each id of a sequence, as from an embedding with pool: none, but %q gives %v for each example",
			l.Inputs[0], s)
	}
	return nil
}

// ordered requires that the ids behind the layer's first input have an order.
// Several columns do: their ids follow one another.
func (b *builder) ordered(l *Layer) error {
	for len(l.Inputs) > 0 { // every layer has the rows of its first input
		l = &b.layers[b.byName[l.Inputs[0]]]
	}
	for _, c := range b.columns {
		if c.Kind == feature.Bag && slices.Contains(l.Columns, c.Name) {
			return fmt.Errorf("it reads ids in order, but column %q is a bag, which has none; give it the kind sequence", c.Name)
		}
	}
	return nil
}

// A timeline lays out the states of a recurrence, so that a step is a band of
// rows. Step 0 has every example's initial state, and step t the states after t
// ids. The longest examples come first, so those of a step are the first of the
// step before.
type timeline struct {
	starts        []int32 // step t has rows starts[t] to starts[t+1]
	before, after []int32 // the states on either side of each id
	ids           []int32 // the id that leads to each state past step 0
	final         []int32 // each example's last state
}

func (p *Pass) timeline(offsets []int32, reverse bool) *timeline {
	length := func(example int32) int32 { return offsets[example+1] - offsets[example] }
	order, longest, ids := p.scratch(p.n), 0, int(offsets[p.n])
	for i := range order {
		order[i], longest = int32(i), max(longest, int(length(int32(i))))
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(length(b), length(a)) })
	t := &timeline{p.zeros(longest + 2), p.scratch(ids), p.scratch(ids), p.scratch(ids), p.scratch(p.n)}
	for step, rows := int32(0), int32(p.n); rows > 0; step++ {
		t.starts[step+1] = t.starts[step] + rows
		for rows > 0 && length(order[rows-1]) == step {
			rows--
		}
	}
	for rank, example := range order {
		state, id, stride := int32(rank), offsets[example], int32(1)
		if reverse {
			id, stride = offsets[example+1]-1, -1
		}
		for _, start := range t.starts[1:][:length(example)] {
			next := start + int32(rank)
			t.before[id], t.after[id], t.ids[int(next)-p.n] = state, next, id
			state, id = next, id+stride
		}
		t.final[example] = state
	}
	return t
}

func (t *timeline) steps() int { return len(t.starts) - 2 }

// step returns where the states before and after a step start, and how many take it.
func (t *timeline) step(number int) (from, to, rows int) {
	return int(t.starts[number-1]), int(t.starts[number]), int(t.starts[number+1] - t.starts[number])
}
