package gradmesh

import (
	"context"
	"fmt"
	"sync"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
)

// A Partial says which lanes of which step a push stands for. Its gradient is
// the sum of those lanes' gradients, added pairwise: lanes 0+1 and 2+3 first,
// then those two sums, and so on. The client and the store finish the same tree.
//
// A partial replaces any that it contains, and is dropped if a larger one
// contains it. One that leaves some of the client's lanes missing is copied, and
// is done at once. The one that brings the last is done when the step is taken.
type Partial struct {
	// Step is what the parameter's Step method returns.
	Step uint64
	// Lanes is a power of two and FirstLane a multiple of it, unless they stand
	// for all of the client's lanes.
	FirstLane, Lanes int
	// Weight is the total weight of the lanes' examples, added along the tree.
	Weight float32
	// Rate, unless nil, takes the place of the step's scheduled rate. RateScale
	// multiplies either; 0 stands for 1. The partials of a step must agree on them.
	Rate      *float64
	RateScale float64
}

func (p *Partial) place() step.Partial {
	rate := param.NewRate(p.RateScale, false)
	if p.Rate != nil && rate.Check() == nil {
		rate = param.NewRate(rate.Given(*p.Rate), true)
	}
	return step.Partial{Step: p.Step, FirstLane: p.FirstLane, Lanes: p.Lanes, Weight: p.Weight, Rate: rate}
}

// A PushOption says more about a push of a whole step.
type PushOption struct {
	weight    float32
	hasWeight bool
	rate      param.Rate
}

// WithWeight gives a push a weight other than 1, for the reduction Mean.
func WithWeight(weight float32) PushOption { return PushOption{weight: weight, hasWeight: true} }

// WithRate names the step's rate, which may be 0, in place of the optimizer's LR
// and Schedule. The workers of a synchronous step must agree on it, but for
// those of weight 0. A rule that has no rate ignores it.
func WithRate(rate float64) PushOption { return PushOption{rate: param.NewRate(rate, true)} }

// A push is the arguments of any kind of push.
type push struct {
	partial   step.Partial
	options   []PushOption
	isPartial bool
	ids       []ID
	values    []byte
	counts    []float32
	dst       []byte
	pulls     bool
}

// An openStep gathers the client's lanes of a parameter's next step.
type openStep struct {
	// shared is set if other workers wait for the step. A refused push then
	// ends it, instead of leaving it open.
	shared bool

	// mu is also held across link.Push, which keeps the steps in order.
	mu    sync.Mutex
	gate  *step.Gate[*grad.Load]
	spare []*grad.Load
	// The last shared step that a refusal has failed, for its late partials.
	failedStep uint64
	failure    error
}

func (s *openStep) takeLoad() *grad.Load {
	if len(s.spare) == 0 {
		return new(grad.Load)
	}
	l := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	return l
}

func (s *openStep) recycle(l *grad.Load) {
	l.Drop()
	s.spare = append(s.spare, l)
}

// place returns the partial that a push stands for now.
func (s *openStep) place(in *push) step.Partial {
	if in.isPartial {
		return in.partial
	}
	at := s.gate.Whole()
	for _, o := range in.options {
		if o.hasWeight {
			at.Weight = o.weight
		} else if o != (PushOption{}) {
			at.Rate = o.rate
		}
	}
	return at
}

func (s *openStep) judge(at step.Partial) (step.Verdict, error) {
	if s.failure != nil && at.Step == s.failedStep {
		return step.Drop, s.failure
	}
	return s.gate.Judge(at)
}

// Step returns the Step that this client's next partials must name. It starts
// at the number of steps that the parameter had taken when the client first
// declared or found it, and goes up each time that the client's lanes are complete.
func (p *parameter) Step() uint64 {
	p.open.mu.Lock()
	defer p.open.mu.Unlock()
	return p.open.gate.Version()
}

// push begins a call that pushes, and returns it.
func (p *parameter) push(ctx context.Context, call *Call, in *push) *Call {
	if !call.begin(ctx) {
		return call
	}
	s := &p.open
	s.mu.Lock()
	verdict, err := s.judge(s.place(in))
	l := s.takeLoad()
	s.mu.Unlock()

	// Checking and copying need no lock, so lanes do them side by side.
	if err == nil && in.pulls {
		err = p.form.CheckPull(in.dst, nil)
	}
	if err == nil {
		err = l.Fill(p.form, in.ids, in.values, in.counts, !in.isPartial, verdict == step.Hold, p.client.options.Threads)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	at := s.place(in)
	call.step, call.inStep = at.Step, true
	if err == nil && verdict != step.Drop {
		// Other lanes may have come meanwhile. That can turn Hold into Close,
		// but never Close into Hold.
		verdict, err = s.judge(at)
	}
	var tree *grad.Tree
	if err == nil && verdict == step.Close {
		// A server would see only its own part of an overflow, and the others would step.
		if tree = s.gate.Tree(at, l); p.form.Overflows(tree, 1) {
			err = fmt.Errorf("%w: the gradient's sum overflows", ErrNonFinite)
		}
	}
	switch {
	case err != nil:
		s.recycle(l)
		if s.shared && at.Step == s.gate.Version() {
			p.link.Refuse(err)
			s.failedStep, s.failure = at.Step, err
			s.gate.Advance()
		}
		call.finish(0, err)
	case verdict == step.Close:
		p.link.Push(ctx, link.Push{Tree: tree, Rate: at.Rate, Dst: in.dst}, (*ending)(call))
		// The held loads are recycled after this one, so that the next step's
		// copies go to the memory that this step's have warmed.
		if s.recycle(l); !call.refused {
			s.gate.Advance()
		}
	case verdict == step.Hold:
		s.gate.Hold(at, l)
		call.finish(0, nil)
	default:
		s.recycle(l)
		call.finish(0, nil)
	}
	return call
}

// set begins a call that replaces a tensor's values, and returns it.
func (p *parameter) set(ctx context.Context, call *Call, values []byte) *Call {
	if !call.begin(ctx) {
		return call
	}
	s := &p.open
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.takeLoad()
	defer s.recycle(l)
	if err := l.Fill(p.form, nil, values, nil, true, false, p.client.options.Threads); err != nil {
		call.finish(0, err)
	} else {
		p.link.Push(ctx, link.Push{Tree: s.gate.Tree(s.gate.Whole(), l), Mode: param.Set}, (*ending)(call))
	}
	return call
}
