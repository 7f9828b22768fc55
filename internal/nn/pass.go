package nn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// A Store keeps parameters. For a parameter that goes ByRow, ids are distinct
// and name the rows; for any other they are nil. It retains no slice.
type Store interface {
	Pull(p *Param, dst []float32, ids []uint64) error
	// Push takes gradients of the summed, weighted loss. A row's count is the
	// total weight of its occurrences.
	Push(p *Param, grads []float32, ids []uint64, counts []float32) error
}

// A Remote is a Store that answers slowly. It hears of all of a run's pulls
// before the first, and gets each gradient as soon as the device has it.
type Remote interface {
	Store
	// Expect announces the Pull of a parameter that goes ByRow. The ids last until then.
	Expect(p *Param, ids []uint64)
}

// ErrLoss reports a loss that is NaN or infinite.
var ErrLoss = errors.New("the loss is not finite")

// A Pass runs a graph on one device, for one goroutine at a time.
type Pass struct {
	// Forward and Backward are the time that the last Train spent outside the store.
	Forward, Backward time.Duration

	graph     *Graph
	dev       device.Device
	plans     []plan // one for each lookup
	scattered []float32

	// The rest lasts for one run.
	store    Store
	batch    *feature.Batch
	first, n int     // the examples
	lanes    []int32 // where each lane starts among them, and where the last ends
	training bool
	noise    uint64
	params   []paramState
	outputs  []*value
	tape     []func() // run last to first, these are the backward pass
	unpushed []*Param // whose gradients the device has been asked for
	ints     []int32
	mark     time.Time // up to which time has been counted
	err      error
}

type paramState struct {
	values device.Matrix // of a tensor
	picked *value        // all the rows picked from a table
	terms  []device.Term
	grad   []float32
}

// NewPass returns a pass that has the device to itself.
func (g *Graph) NewPass(dev device.Device) *Pass {
	return &Pass{
		graph: g, dev: dev, plans: make([]plan, len(g.lookups)),
		params: make([]paramState, len(g.Params)), outputs: make([]*value, len(g.nodes)),
	}
}

// Score returns the last layer's output for examples first to end of the
// batch, valid until the pass is used again.
func (p *Pass) Score(s Store, b *feature.Batch, first, end int) ([]float32, error) {
	p.training = false
	out := p.forward(s, b, []int32{int32(first), int32(end)})
	if p.err != nil {
		return nil, p.err
	}
	scores := p.dev.Download(out.m)
	return scores, p.dev.Wait()
}

// Train pushes every parameter's gradient over a run of lanes, added along the
// tree, and returns the weighted sum of the examples' losses. Lane l has
// examples lanes[l] to lanes[l+1] of the batch. Dropout is a function of noise
// and of an example's place in the batch.
func (p *Pass) Train(s Store, b *feature.Batch, lanes []int32, noise uint64) (float64, error) {
	p.training, p.noise = true, noise
	out := p.forward(s, b, lanes)
	if p.err != nil {
		return 0, p.err
	}
	each := p.dev.New(p.n, 1)
	grad, _ := p.gradOf(out)
	if p.graph.loss(p, each, grad, out.m); p.err != nil {
		return 0, p.err
	}
	losses := p.dev.Download(each)
	p.Forward += p.lap()
	_, early := s.(Remote)
	for _, step := range slices.Backward(p.tape) {
		if step(); early && len(p.unpushed) > 0 && p.dev.Idle() {
			if err := p.push(); err != nil {
				return 0, err
			}
		}
	}
	if err := p.dev.Wait(); err != nil {
		return 0, err
	}
	var loss float64
	for _, l := range losses {
		loss += float64(l)
	}
	// The pushes go first, since their error can name a parameter.
	err := p.push()
	if err == nil && (math.IsNaN(loss) || math.IsInf(loss, 0)) {
		err = ErrLoss
	}
	return loss, err
}

// finish notes that a parameter's gradient is complete.
func (p *Pass) finish(param *Param, grad device.Matrix) {
	p.params[param.Index].grad, p.unpushed = p.dev.Download(grad), append(p.unpushed, param)
}

// push hands over the finished gradients, the first layers' first.
func (p *Pass) push() error {
	slices.SortFunc(p.unpushed, func(a, b *Param) int { return a.Index - b.Index })
	for _, param := range p.unpushed {
		var ids []uint64
		var counts []float32
		grad := p.params[param.Index].grad
		if param.ByRow() {
			plan := &p.plans[param.lookup]
			if ids, counts = plan.ids, plan.counts; param.Cols == 1 {
				p.scattered = plan.scatter(p.scattered, grad, len(p.lanes)-1)
				grad = p.scattered
			}
		}
		p.Backward += p.lap()
		if err := p.store.Push(param, grad, ids, counts); err != nil {
			return err
		}
		p.lap()
	}
	p.unpushed = p.unpushed[:0]
	return nil
}

// lap returns the time since it was last called.
func (p *Pass) lap() time.Duration {
	passed := time.Since(p.mark)
	p.mark = p.mark.Add(passed)
	return passed
}

func (p *Pass) forward(s Store, b *feature.Batch, lanes []int32) *value {
	p.Forward, p.Backward, p.mark = 0, 0, time.Now()
	p.dev.Reset()
	p.store, p.batch, p.err = s, b, nil
	p.first, p.n = int(lanes[0]), int(lanes[len(lanes)-1]-lanes[0])
	p.tape, p.unpushed, p.ints, p.lanes = p.tape[:0], p.unpushed[:0], p.ints[:0], p.lanes[:0]
	for _, start := range lanes {
		p.lanes = append(p.lanes, start-lanes[0])
	}
	for i := range p.params {
		p.params[i] = paramState{terms: p.params[i].terms[:0]}
	}
	for i, l := range p.graph.lookups {
		if p.err = p.plans[i].fill(l, p); p.err != nil {
			return nil
		}
	}
	if remote, ok := s.(Remote); ok {
		for _, param := range p.graph.Params {
			if param.ByRow() {
				remote.Expect(param, p.plans[param.lookup].ids)
			}
		}
	}
	var in []*value
	for i, n := range p.graph.nodes {
		in = in[:0]
		for _, j := range n.inputs {
			in = append(in, p.outputs[j])
		}
		if p.outputs[i] = n.run(p, in); p.err != nil {
			return nil
		}
	}
	return p.outputs[len(p.outputs)-1]
}

func (p *Pass) upload(rows, cols int, fill func(host []float32)) device.Matrix {
	m := p.dev.New(rows, cols)
	p.dev.Upload(m, fill)
	return m
}

func (p *Pass) pull(param *Param, rows int, ids []uint64) device.Matrix {
	return p.upload(rows, param.Cols, func(host []float32) {
		if p.err == nil {
			p.Forward += p.lap()
			p.err = p.store.Pull(param, host, ids)
			p.lap()
		}
	})
}

// tensor returns a parameter's values, pulled at their first use.
func (p *Pass) tensor(param *Param) device.Matrix {
	s := &p.params[param.Index]
	if s.values.Absent() {
		s.values = p.pull(param, int(param.Rows), nil)
	}
	return s.values
}

// credit records one use's share, xᵀ·dy, of a tensor's gradient. With the last
// share in, they are summed in graph order.
func (p *Pass) credit(param *Param, x, dy device.Matrix, items *items) {
	s, lanes := &p.params[param.Index], p.lanes
	if items != nil {
		lanes = items.lanes
	}
	if s.terms = append(s.terms, device.Term{X: x, DY: dy, Lanes: lanes}); len(s.terms) == param.uses {
		slices.Reverse(s.terms)
		grad := p.dev.New(int(param.Rows), param.Cols)
		p.dev.SumProducts(grad, s.terms)
		p.finish(param, grad)
	}
}

// scratch returns n int32s of undefined value that last for this run.
func (p *Pass) scratch(n int) []int32 {
	if cap(p.ints)-len(p.ints) < n {
		p.ints = make([]int32, 0, 2*(cap(p.ints)+n))
	}
	start := len(p.ints)
	p.ints = p.ints[:start+n]
	return p.ints[start : start+n : start+n]
}
