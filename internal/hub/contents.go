package hub

import (
	"context"
	"iter"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// Contents are a server's parameters between generations. The zero value has none.
type Contents struct {
	shares []share
	election
}

// A share is a server's part of a parameter.
type share struct {
	stored *store.Param
	record param.Record
	ticket uint64 // under which it was created
}

// parts yields them by block; a table has block 0.
func (s *share) parts() iter.Seq2[int, *store.Part] {
	return func(yield func(int, *store.Part) bool) {
		blocks := 1
		if spec := s.stored.Spec(); spec.Kind != param.Table {
			cut := spec.Cut()
			blocks = cut.Blocks()
		}
		for block := range blocks {
			if part := s.stored.Part(block); part != nil && !yield(block, part) {
				return
			}
		}
	}
}

// restoredTicket is the same on all servers, and lower than any that is granted.
const restoredTicket = 1

// Restore reads a share of a checkpoint into the store.
func (host *Host) Restore(ctx context.Context, v vault.Vault, m *checkpoint.Manifest, of param.Share) (*Contents, error) {
	stored, err := host.store.Restore(ctx, v, m, &of)
	if err != nil {
		return nil, err
	}
	c := &Contents{election: election{initialised: m.Initialised}}
	for _, r := range m.Parameters {
		r.Spec = *stored[r.Name].Spec()
		c.shares = append(c.shares, share{stored[r.Name], r, restoredTicket})
	}
	return c, nil
}

func (c *Contents) eachPart(fn func(*store.Part)) {
	for _, s := range c.shares {
		for _, part := range s.parts() {
			fn(part)
		}
	}
}

func only(version uint64) plan.Versions {
	return plan.Versions{Any: true, Lowest: version, Highest: version}
}

// Versions also reports whether all parts that are at the highest can undo their last step.
func (c *Contents) Versions() (v plan.Versions, canRewind bool) {
	c.eachPart(func(p *store.Part) { v = v.Join(only(p.Version())) })
	canRewind = true
	c.eachPart(func(p *store.Part) { canRewind = canRewind && (p.Version() < v.Highest || p.CanRewind()) })
	return v, canRewind
}

// Rewind takes the parts that are past a version back to it, and counts them.
func (host *Host) Rewind(c *Contents, version uint64) (parts int, err error) {
	c.eachPart(func(p *store.Part) {
		for err == nil && p.Version() > version {
			parts, err = parts+1, p.Rewind()
			host.changes.Add(1)
		}
	})
	return parts, err
}

// Free gives the memory back. It does nothing to nil.
func (c *Contents) Free() {
	if c != nil {
		for _, s := range c.shares {
			s.stored.Free()
		}
	}
}
