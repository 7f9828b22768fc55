package remote

import (
	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// block returns a block's part of a whole tensor's bytes.
func (p *parameter) block(values []byte, block int) []byte {
	from, to := p.cut.Span(block)
	size := p.record.Type.Size()
	return values[from*size : to*size]
}

func (p *parameter) pullBlocks(c *call, dst []byte) {
	for block := range p.units() {
		p.request(c, block, wire.Header{Op: wire.Pull}).dst = p.block(dst, block)
	}
}

// lent returns a tree's only load, if that is the program's memory and so can be sent from where it is.
func lent(t *grad.Tree) *grad.Load {
	if len(t.Leaves) == 1 && t.Leaves[0].Load.Borrowed {
		return t.Leaves[0].Load
	}
	return nil
}

// pushBlocks adds the sum of c's tree to each block's request.
func (p *parameter) pushBlocks(c *call, firstLane int) {
	var values []byte
	var counts []float32
	if l := lent(&c.tree); l != nil {
		values, counts = l.Values, l.Counts
	} else {
		sum := c.newSum()
		sum.Of(p.form, &c.tree, param.Whole, p.link.options.Threads)
		values, counts = sum.Values, sum.Counts
	}
	for block, r := range c.requests {
		partial := wire.Partial{FirstLane: firstLane, Weight: c.tree.Weight, Values: p.block(values, block)}
		if from, to := p.cut.Span(block); counts != nil {
			partial.Counts = counts[from/p.record.Dim() : to/p.record.Dim()]
		}
		r.payload.AddPartial(&partial)
	}
}
