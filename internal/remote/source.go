package remote

import (
	"context"
	"fmt"
	"math"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Digest implements link.Link.
func (l *Link) Digest(ctx context.Context) (digest string, err error) {
	if err := l.awaitDetached(ctx); err != nil {
		return "", err
	}
	if err := l.claiming.take(ctx); err != nil {
		return "", err
	}
	names, err := l.names(ctx)
	if l.claiming.give(); err != nil {
		return "", err
	}
	err = l.readAll(ctx, names, func(sources []modelfile.Source) (err error) {
		digest, err = modelfile.Digest(ctx, sources, l.options.Threads)
		return err
	})
	return digest, err
}

// names lists the parameters. The caller has the turn to claim, so none is half made.
func (l *Link) names(ctx context.Context) ([]string, error) {
	names, err := askEach[[]string](ctx, l.servers[:1], wire.OpNames, nil)
	if err != nil {
		return nil, err
	}
	return names[0], nil
}

func (l *Link) readAll(ctx context.Context, names []string, fn func([]modelfile.Source) error) error {
	var sources []modelfile.Source
	for _, name := range names {
		s := &source{ctx: ctx, link: l, name: name}
		defer s.close()
		sources = append(sources, s)
	}
	return fn(sources)
}

// A source reads a parameter off its servers, an unbounded table's rows merged by id.
type source struct {
	ctx      context.Context
	link     *Link
	name     string
	p        *parameter
	listings []listing // for each server
}

// A listing is a place in one server's ids.
type listing struct {
	page         []uint64
	listed, rows int
}

// Open implements modelfile.Source.
func (s *source) Open() (r param.Record, err error) {
	if s.p, err = s.link.askAbout(s.ctx, wire.OpFind, wire.Find{Name: s.name}); err != nil {
		return r, err
	}
	r = s.p.record
	if r.Kind == param.Table {
		c := new(call)
		for server := range s.p.handles {
			s.p.request(c, server, wire.Header{Op: wire.Settle})
		}
		err = c.run(s.ctx)
	}
	if r.Rows = r.Bound(); r.Rows > 0 || err != nil {
		return r, err
	}
	s.listings = make([]listing, len(s.p.handles))
	if err := s.list(0, len(s.listings)); err != nil {
		return r, err
	}
	for _, l := range s.listings {
		r.Rows += l.rows
	}
	return r, nil
}

// list fetches the next page from each of the servers [first, end).
func (s *source) list(first, end int) error {
	c := new(call)
	for server := first; server < end; server++ {
		s.p.request(c, server, wire.Header{Op: wire.ListIDs, Seq: uint64(s.listings[server].listed)})
	}
	if err := c.run(s.ctx); err != nil {
		return err
	}
	for i, r := range c.requests {
		l, words := &s.listings[first+i], param.Numbers[uint64](r.answer)
		if len(words) == 0 || l.listed > 0 && int(words[0]) != l.rows || len(words) == 1 && words[0] > 0 {
			return r.server.named(fmt.Errorf("%w: its list of ids is cut short", param.ErrProtocol))
		}
		l.rows, l.page, l.listed = int(words[0]), words[1:], l.listed+len(words)-1
	}
	return nil
}

// Read implements modelfile.Source.
func (s *source) Read(b *param.Block) error {
	for i := 0; i < len(b.IDs) && s.listings != nil; i++ {
		least := 0
		for server := range s.listings {
			if page := s.listings[server].page; len(page) > 0 && (len(s.listings[least].page) == 0 || page[0] < s.listings[least].page[0]) {
				least = server
			}
		}
		l := &s.listings[least]
		if b.IDs[i], l.page = l.page[0], l.page[1:]; len(l.page) == 0 && l.listed < l.rows {
			if err := s.list(least, least+1); err != nil {
				return err
			}
		}
	}
	return s.p.transfer(s.ctx, wire.Read, b)
}

// close has the servers drop their lists.
func (s *source) close() {
	c := new(call)
	for server := range s.listings {
		s.p.request(c, server, wire.Header{Op: wire.ListIDs, Seq: math.MaxUint64})
	}
	c.post()
}
