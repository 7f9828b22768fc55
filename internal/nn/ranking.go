package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// Ranking says what a ranking model compares an example with.
type Ranking int

// The ways to rank. The last layer's type chooses among them.
const (
	NotRanking Ranking = iota
	// Groups compares the scores of every two rows of a group whose labels differ.
	// A group's rows must be neighbours in one lane.
	Groups
	// Pairs has two items in each row. The score is the log-odds that the first is better.
	Pairs
	// Towers compares a row's item with the others of its lane. The output is the
	// query's vector and then the item's, and the score is their dot product.
	Towers
)

// RankingOf returns how the layers would rank, given a ranking task.
func RankingOf(layers []Layer) Ranking {
	if len(layers) > 0 {
		switch layers[len(layers)-1].Type {
		case "pair":
			return Pairs
		case "two_tower":
			return Towers
		}
	}
	return Groups
}

func (b *builder) chooseRanking(spec feature.Spec) error {
	ranking := RankingOf(b.layers)
	switch {
	case spec.Task != feature.Ranking && ranking == Towers:
		return fmt.Errorf("a layer of type two_tower needs a ranking task, and this one is %s", spec.Task)
	case spec.Task != feature.Ranking:
		return nil
	case ranking == Groups && (spec.Group == "" || spec.Label == ""):
		return errors.New("ranking needs a label and a group column (--label, --group), or a last layer of type pair or two_tower")
	}
	b.Ranking, b.loss = ranking, [...]objective{Groups: groupLoss, Pairs: perExample(device.Logistic), Towers: towerLoss}[ranking]
	return nil
}

func buildPair(_ *builder, l *Layer, in []shape) (shape, forward, error) {
	for i, s := range in {
		if !s.like(shape{width: 1}) {
			return s, nil, fmt.Errorf("it compares two scores, but %q gives %v", l.Inputs[i], s)
		}
	}
	return shape{width: 1}, func(p *Pass, in []*value) *value { return p.add(in[0], p.scale(in[1], -1)) }, nil
}

// groupLoss gives each group its examples' weight, whatever its number of
// pairs. Within it, a pair counts as the product of its two weights.
func groupLoss(p *Pass, losses, grad, scores device.Matrix) {
	labels, weights, groups := p.batch.Labels[p.first:], p.batch.Weights[p.first:], p.batch.Groups[p.first:][:p.n]
	order := p.scratch(p.n)
	p.dev.Loss(device.Pairwise, losses, grad, scores, p.upload(p.n, 5, func(host []float32) {
		for first, end := 0, 0; first < p.n; first = end {
			for end = first; end < p.n && groups[end] == groups[first]; end++ {
				order[end] = int32(end)
			}
			byLabel := order[first:end]
			slices.SortFunc(byLabel, func(a, b int32) int { return cmp.Or(cmp.Compare(labels[a], labels[b]), cmp.Compare(a, b)) })
			var total, lower, pairs float64 // lower is the weight of the rows with lower labels
			for at, i := range byLabel {
				if at > 0 && labels[i] != labels[byLabel[at-1]] {
					lower = total
				}
				total, pairs = total+float64(weights[i]), pairs+float64(lower*float64(weights[i]))
			}
			for i := first; i < end; i++ {
				var share float64
				if pairs > 0 {
					share = total / pairs * float64(weights[i])
				}
				copy(host[5*i:], []float32{labels[i], weights[i], float32(share), float32(i - first), float32(end - i)})
			}
		}
	}))
}

func buildTwoTower(b *builder, l *Layer, in []shape) (shape, forward, error) {
	if err := alike(l, in); err != nil {
		return shape{}, nil, err
	}
	scale := float32(1)
	switch {
	case l != &b.layers[len(b.layers)-1]:
		return shape{}, nil, errors.New("a layer of type two_tower must be the last")
	case l.Scale != nil && !(*l.Scale > 0 && *l.Scale <= math.MaxFloat32):
		return shape{}, nil, fmt.Errorf("scale must be finite and above 0, not %g", *l.Scale)
	case l.Scale != nil:
		scale = float32(*l.Scale)
	}
	out, join, err := buildConcat(b, l, in)
	return out, func(p *Pass, in []*value) *value { return join(p, []*value{p.scale(in[0], scale), in[1]}) }, err
}

// maxTowerLane bounds a lane whose every query meets every item.
const maxTowerLane = 1 << 13

// towerLoss is a softmax over each lane's items. A row whose label is not above
// zero is only a rival to the others.
func towerLoss(p *Pass, losses, grad, vectors device.Matrix) {
	dim := vectors.Cols / 2
	for lane := range len(p.lanes) - 1 {
		first, n := int(p.lanes[lane]), int(p.lanes[lane+1]-p.lanes[lane])
		if n == 0 {
			continue
		} else if n > maxTowerLane {
			p.err = fmt.Errorf("a lane of %d examples is over a two-tower model's limit of %d; use more --lanes", n, maxTowerLane)
			return
		}
		v, g := vectors.Band(first, n), grad.Band(first, n)
		queries, items := v.Columns(0, dim), v.Columns(dim, dim)
		scores, dz := p.dev.New(n, n), p.dev.New(n, n)
		p.dev.MatMul(scores, device.Product{A: queries, B: items, TransposeB: true})
		p.dev.Loss(device.Softmax, losses.Band(first, n), dz, scores, p.upload(n, 2, func(host []float32) {
			for i := range n {
				if host[2*i], host[2*i+1] = float32(i), 0; p.batch.Labels[p.first+first+i] > 0 {
					host[2*i+1] = p.batch.Weights[p.first+first+i]
				}
			}
		}))
		p.dev.MatMul(g.Columns(0, dim), device.Product{A: dz, B: items})
		p.dev.SumProducts(g.Columns(dim, dim), []device.Term{{X: dz, DY: queries, Lanes: []int32{0, int32(n)}}})
	}
}
