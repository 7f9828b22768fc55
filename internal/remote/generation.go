package remote

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A link to one generation of a cluster's servers is of no use without any one
// of them. So the first session to end breaks it, and it starts no more requests.
// A link that is bound then ends the other sessions too. One that is followed by
// another lets them run out, since their last answers say which pushes were taken.

func (o *Options) isBound() bool { return o.Generation != 0 && !o.Followed }

// noteEnd takes note that a server has ended the generation, or is lost to it.
func (l *Link) noteEnd(cause error) {
	if l.options.Generation == 0 {
		return
	}
	if l.breakOff(cause); !l.options.Followed {
		l.stop(cause)
	}
}

// Broken returns a context that ends, with the cause, once the link is broken.
func (l *Link) Broken() context.Context { return l.broken }

// Ended returns a channel that is closed once every session has ended.
func (l *Link) Ended() <-chan struct{} { return l.ended }

// Gone returns the ranks that had left and closed when the generation ended.
func (l *Link) Gone() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.gone)
}

func (s *server) readFarewell(conn *wire.Conn, length int) error {
	var m wire.Farewell
	text, err := s.readScratch(conn, length)
	if err == nil {
		err = wire.Unmarshal(text, &m)
	}
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gone = slices.Compact(slices.Sorted(slices.Values(append(m.Gone, l.gone...))))
	return err
}

// Abort ends every session and call at once, without a word to the servers.
func (l *Link) Abort(cause error) {
	l.closing.Store(true)
	l.stop(cause)
	l.tasks.Wait()
}

// Standing asks a server for a running generation, and takes no part in its work.
// inTouch, unless nil, hears when the server is reached, and when the question is over.
func Standing(ctx context.Context, address string, m wire.Await, o Options, inTouch func(bool)) (wire.Standing, error) {
	l, err := watch(ctx, []string{address}, o)
	if err != nil {
		return wire.Standing{}, err
	}
	defer l.close(glanceTimeout, false)
	if inTouch != nil {
		inTouch(true)
		defer inTouch(false)
	}
	answers, err := askEach[wire.Standing](ctx, l.servers, wire.OpPlan, m)
	if err != nil {
		return wire.Standing{}, err
	}
	return answers[0], nil
}

// A Fate is what became of a push, provided that its generation ended at a cut:
// what one server has taken then all have, and what one has not, none.
type Fate int

// The fates.
const (
	NotTaken Fate = iota
	Taken
	Unknown
)

// An Heir is the link.Done of a call that can be made again in the next generation.
// It hears Finish or Inherit, once; and before that Cancel, if the call's context ends.
type Heir interface {
	link.Done
	// Cancel says that the call has let go of its program's memory.
	Cancel(cause error, waited time.Duration)
	// Inherit takes a call that the link's end has cut short. With a push that was
	// not taken comes a copy of its tree, unless it is a refusal.
	Inherit(cause error, fate Fate, tree *grad.Tree, waited time.Duration)
}

// A RefusingParam is a link.Param that can say what became of a refusal.
type RefusingParam interface {
	link.Param
	StartRefusal(cause error, done link.Done)
}

// ErrSilent marks the end of a session whose server was out of reach for the time-out.
var ErrSilent = errors.New("out of reach")

func (c *call) fate() Fate {
	taken := slices.ContainsFunc(c.requests, func(r *request) bool { return r.taken })
	missed := slices.ContainsFunc(c.requests, func(r *request) bool { return !r.taken && !r.inDoubt })
	switch {
	case taken == missed:
		return Unknown // nobody has said, or the cut went through it
	case taken:
		return Taken
	}
	return NotTaken
}

// salvage puts a push together again from its frames. It has a leaf for each run of lanes.
func (c *call) salvage() (*grad.Tree, error) {
	var runs []wire.Partial
	for _, r := range c.requests {
		partials, err := wire.ParsePartials(nil, r.payload.Bytes())
		if err != nil {
			return nil, err
		}
		for i, p := range partials {
			if i == len(runs) {
				runs = append(runs, wire.Partial{FirstLane: p.FirstLane, Weight: p.Weight})
			}
			run := &runs[i]
			run.IDs, run.Values, run.Counts = append(run.IDs, p.IDs...), append(run.Values, p.Values...), append(run.Counts, p.Counts...)
		}
	}
	tree := new(grad.Tree)
	for _, run := range runs {
		load := new(grad.Load)
		if err := load.Fill(c.parameter.form, run.IDs, run.Values, run.Counts, false, false, 1); err != nil {
			return nil, err
		}
		tree.Leaves = append(tree.Leaves, step.Leaf[*grad.Load]{Partial: step.Partial{FirstLane: run.FirstLane, Weight: run.Weight}, Load: load})
		load.Borrowed = false // the memory is the load's own
	}
	tree.Join()
	return tree, nil
}
