package store

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/optim"
)

// someIDs is how many ids the steps of a deployment draw from.
const someIDs = 300

const checkpointName = "c"

var kindsApart = 1

// everyKind has each rule in a tensor and in each kind of table, and each type.
func everyKind() (specs []param.Spec) {
	for _, c := range []optim.Config{
		optim.New(optim.SGD, 0.01), {Rule: optim.SGD, LR: new(0.01), Momentum: new(0.9)}, optim.New(optim.Adagrad, 0.1), byRows,
		optim.New(optim.Adadelta, 1), {Rule: optim.RMSProp, Centered: new(true), Momentum: new(0.5)}, adamW, optim.New(optim.Adamax, 0.1),
		{Rule: optim.Adam, AMSGrad: new(true), Schedule: &optim.Schedule{Kind: optim.Cosine, Steps: 20}}, optim.New(optim.FTRL, 0.1),
		{Formula: "m = 0.9*m + g; s += mean(g*g); w -= lr*m/(1 - 0.9^t)/(s + 1)"}, {Rule: optim.Add}, {Rule: optim.Assign}, {Frozen: true},
	} {
		skipping := tableSpec(0, 8, c)
		skipping.Idle = param.Skip
		specs = append(specs, tensorSpec(param.Float32, c, 9, 7), tableSpec(0, 3, c), tableSpec(someIDs, 1, c), skipping)
	}
	specs = append(specs,
		tensorSpec(param.Float32, adamW, 70_001), tensorSpec(param.Float64, byRows, 5_000, 7), tableSpec(0, 1400, adamW),
		tensorSpec(param.Float32, optim.Config{Formula: "s += sum(g*g); w -= g/(s + 1)", Whole: true}, 300, 300))
	for i := range specs {
		specs[i].Init = normal
	}
	for _, typ := range []param.Type{param.Int32, param.Uint32, param.Int64, param.Uint64} {
		specs = append(specs, tensorSpec(typ, optim.Config{Rule: optim.Add}, 5))
	}
	var chosen []param.Spec
	for some := range slices.Chunk(specs, kindsApart) {
		chosen = append(chosen, some[0])
	}
	return chosen
}

// A deployment is one parameter on some servers, or with none in an embedded store.
type deployment struct {
	*testing.T
	shares []*param.Share
	params []*Param
}

func sharesOf(servers int) []*param.Share {
	shares := make([]*param.Share, max(1, servers))
	for i := range servers {
		shares[i] = new(param.ShareOf(i, servers))
	}
	return shares
}

func deploy(t *testing.T, spec param.Spec, servers int) *deployment {
	d := &deployment{T: t, shares: sharesOf(servers)}
	for _, share := range d.shares {
		d.params = append(d.params, build(t, New(Options{Threads: 2}), spec, share))
	}
	return d
}

func restore(t *testing.T, v vault.Vault, servers int) *deployment {
	m, err := checkpoint.Read(t.Context(), v, checkpointName)
	check(t, err)
	d := &deployment{T: t, shares: sharesOf(servers)}
	for _, share := range d.shares {
		params, err := New(Options{Threads: 2}).Restore(t.Context(), v, m, share)
		check(t, err)
		d.params = append(d.params, params[m.Parameters[0].Name])
		t.Cleanup(params[m.Parameters[0].Name].Free)
	}
	return d
}

func (d *deployment) spec() *param.Spec { return d.params[0].Spec() }

func (d *deployment) share(server int) param.Share {
	if d.shares[server] == nil {
		return param.Whole
	}
	return *d.shares[server]
}

// each calls fn with every part, and the values [from, to) that it has of a tensor.
func (d *deployment) each(fn func(server int, p *Part, from, to int)) {
	for server, stored := range d.params {
		for n, p := range stored.parts {
			switch {
			case p == nil:
			case d.spec().Kind == param.Table:
				fn(server, p, 0, 0)
			case d.shares[server] == nil:
				fn(server, p, 0, d.spec().Bound()*d.spec().Dim())
			default:
				from, to := d.spec().Cut().Span(n)
				fn(server, p, from, to)
			}
		}
	}
}

// valuesFor returns small numbers that depend on a seed and on their position alone.
func valuesFor(typ param.Type, seed uint64, from, to int) []byte {
	values := make([]byte, (to-from)*typ.Size())
	for i := range to - from {
		switch x := param.HashOf(seed<<32+uint64(from+i)) % 7; typ {
		case param.Float32:
			param.Numbers[float32](values)[i] = float32(x) - 3
		case param.Float64:
			param.Numbers[float64](values)[i] = float64(x) - 3
		default:
			values[i*typ.Size()] = byte(x)
		}
	}
	return values
}

// step takes the step that a seed stands for: of one lane with distinct ids,
// which have just been pulled, or of two lanes.
func (d *deployment) step(seed uint64) {
	d.each(func(server int, p *Part, from, to int) { d.stepPart(seed, server, p, from, to) })
}

func (d *deployment) stepPart(seed uint64, server int, p *Part, from, to int) {
	r, spec, tree := rand.New(rand.NewPCG(seed, 0)), d.spec(), new(grad.Tree)
	for lane := range 1 + int(seed%2) {
		values, ids := valuesFor(spec.Type, seed+uint64(lane), from, to), []uint64(nil)
		if spec.Kind == param.Table {
			for _, id := range r.Perm(someIDs)[:1<<r.IntN(9)-1] {
				ids = append(ids, uint64(id))
			}
			ids = idsIn(d.share(server), ids)
			for _, id := range ids {
				values = append(values, valuesFor(spec.Type, seed+id, 0, spec.Dim())...)
			}
			pull(d.T, p, ids)
		}
		l := new(grad.Load)
		check(d, l.Fill(p.Form(), ids, values, nil, true, false, 1))
		tree.Leaves = append(tree.Leaves, step.Leaf[*grad.Load]{Partial: step.Partial{FirstLane: lane, Lanes: 1, Weight: 1}, Load: l})
	}
	tree.Join()
	mode := param.Update
	if spec.Kind == param.Tensor && !spec.Type.IsInteger() && seed%5 == 0 {
		mode = param.Move
	}
	check(d, p.Take(tree, mode, param.NewRate(float64(seed%3)/2, false)))
}

// A state is all that can be seen of a parameter, whatever its layout.
type state struct {
	version uint64
	held    []uint64 // by an unbounded table
	bytes   string
}

func (d *deployment) state() (s state) {
	spec := d.spec()
	pieces := map[int][]byte{}
	d.each(func(server int, p *Part, from, to int) {
		if s.version = max(s.version, p.Version()); spec.Kind == param.Tensor {
			for cut, n := spec.Cut(), spec.Cut().BlockAt(from); n <= cut.BlockAt(to-1); n++ {
				pieces[n] = slices.Concat(p.body.(interface{ block(int) [][]byte }).block(n)...)
			}
			return
		}
		if spec.Bound() == 0 {
			s.held = append(s.held, sortedIDs(d.T, p)...)
		}
		ids := idsIn(d.share(server), countFrom(nil, 0, someIDs))
		for _, array := range contents(d.T, p, 0, 0, ids).Arrays {
			for i, id := range ids {
				pieces[int(id)] = append(pieces[int(id)], array[i*len(array)/len(ids):][:len(array)/len(ids)]...)
			}
		}
	})
	var all []byte
	for n := range len(pieces) {
		all = append(all, pieces[n]...)
	}
	slices.Sort(s.held)
	s.bytes = string(all)
	return s
}

func (d *deployment) want(what string, want state) {
	d.Helper()
	if got := d.state(); got.version != want.version || !slices.Equal(got.held, want.held) || got.bytes != want.bytes {
		d.Fatalf("%s: version %d and %d rows, want %d and %d; same bits: %v\n%v",
			what, got.version, len(got.held), want.version, len(want.held), got.bytes == want.bytes, d.spec())
	}
}

// pin returns each server's pins.
func (d *deployment) pin() [][]*Pin {
	pins := make([][]*Pin, len(d.params))
	d.each(func(server int, p *Part, _, _ int) {
		pin, err := p.Pin()
		check(d, err)
		pins[server] = append(pins[server], pin)
	})
	return pins
}

// write makes a whole checkpoint of the pins, and releases them.
func (d *deployment) write(v vault.Vault, pins [][]*Pin) error {
	defer func() {
		for _, pin := range slices.Concat(pins...) {
			pin.Release()
		}
	}()
	var written []json.RawMessage
	for server, p := range d.params {
		w, err := checkpoint.Write(d.Context(), v, checkpointName, d.share(server), []checkpoint.Source{p.Pinned(pins[server])}, 2)
		if err != nil {
			return err
		}
		written = append(written, w)
	}
	_, err := checkpoint.Commit(d.Context(), v, checkpointName, checkpoint.Header{}, written)
	return err
}
