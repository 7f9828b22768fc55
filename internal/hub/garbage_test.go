package hub

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/optim"
)

// A rawClient sends frames that package remote never would.
type rawClient struct {
	*wire.Conn
	lastID uint64
}

func dialRaw(t *testing.T, target string, team wire.Team, rank int) *rawClient {
	c := &rawClient{Conn: wire.NewConn(must(wire.Dial(ctx, target, wire.Security{})), new(wire.Traffic))}
	t.Cleanup(c.Close)
	must(c.askJSON(wire.OpHello, wire.Hello{Session: "raw", Name: "raw", Servers: 1, Team: team, Rank: rank, Timeout: time.Hour}))
	return c
}

func (c *rawClient) askJSON(op wire.Op, message any) ([]byte, error) {
	var p wire.Payload
	p.Raw(wire.Marshal(message))
	return c.ask(wire.Header{Op: op}, &p)
}

var errEnded = errors.New("the session has ended")

func (c *rawClient) ask(head wire.Header, p *wire.Payload) ([]byte, error) {
	c.lastID++
	head.ID = c.lastID
	if err := errors.Join(c.Send(head, p), c.Flush()); err != nil {
		return nil, err
	}
	for head.Op = wire.Beat; head.Op == wire.Beat; {
		if err := c.Next(&head); err != nil {
			return nil, err
		}
	}
	answer := make([]byte, head.Length)
	switch err := c.Read(answer); {
	case err != nil || head.Op != wire.Failed:
		return answer, err
	case head.ID == 0:
		return nil, errors.Join(wire.DecodeError(answer), errEnded)
	}
	return nil, wire.DecodeError(answer)
}

func (c *rawClient) handle(name string) uint32 {
	var found wire.Found
	return must(&found, wire.Unmarshal(must(c.askJSON(wire.OpFind, wire.Find{Name: name})), &found)).Handle
}

func pushOf(partials ...wire.Partial) *wire.Payload {
	p := new(wire.Payload)
	for i := range partials {
		p.AddPartial(&partials[i])
	}
	return p
}

func floats(x ...float32) []byte { return param.Bytes(x) }

var alone = wire.Team{Workers: 1, Lanes: 2, Staleness: wire.Sync}

func declare(t *testing.T, target string, o gradmesh.Options) (*gradmesh.Client, *gradmesh.Tensor) {
	c := must(gradmesh.Open(ctx, target, o))
	t.Cleanup(func() { check(t, c.Close()) })
	must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 2, Rows: 10, Optimizer: optim.New(optim.Adam, 1)}))
	must(c.Table(ctx, "u", gradmesh.TableSpec{Dim: 1, Optimizer: optim.Config{Rule: optim.RowwiseAdagrad, L2PerOccurrence: 1}}))
	return c, must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{2}, Optimizer: optim.New(optim.SGD, 1)}))
}

func TestTheServerChecksWhatAClientShouldHave(t *testing.T) {
	_, target := serve(t, 16<<20)
	c, _ := declare(t, target, gradmesh.Options{})
	raw, before := dialRaw(t, target, alone, 0), must(c.Digest(ctx))
	var zero float32
	good, seqs := wire.Partial{Weight: 1, Values: floats(1, 1)}, map[string]uint64{}
	for i, bad := range []struct {
		name string
		push *wire.Payload
		kind error
	}{
		{"w", pushOf(wire.Partial{Values: floats(1)}), param.ErrShape},
		{"w", pushOf(good, wire.Partial{FirstLane: 1, Values: floats(1, zero/zero)}), param.ErrNonFinite},
		{"w", pushOf(wire.Partial{Values: floats(1, 3e38)}, wire.Partial{FirstLane: 1, Values: floats(1, 3e38)}), param.ErrNonFinite},
		{"w", pushOf(good, good), param.ErrInvalid},
		{"w", pushOf(wire.Partial{FirstLane: 2, Values: floats(1, 1)}), param.ErrInvalid},
		{"w", pushOf(wire.Partial{Weight: -1, Values: floats(1, 1)}), param.ErrInvalid},
		{"w", pushOf(wire.Partial{Values: make([]byte, 9<<20)}), param.ErrLimit},
		{"t", pushOf(wire.Partial{IDs: []uint64{1, 10}, Values: floats(1, 1, 1, 1)}), param.ErrRange},
	} {
		seqs[bad.name]++
		if _, err := raw.ask(wire.Header{Op: wire.Push, Param: raw.handle(bad.name), Seq: seqs[bad.name]}, bad.push); !errors.Is(err, bad.kind) || errors.Is(err, errEnded) {
			t.Errorf("push %d: got %v, want %v", i, err, bad.kind)
		}
	}
	if _, err := raw.ask(wire.Header{Op: wire.Push, Param: 99, Seq: 1}, pushOf(good)); !errors.Is(err, param.ErrNotFound) {
		t.Errorf("a push to no parameter: got %v", err)
	}
	if must(c.Digest(ctx)) != before {
		t.Error("a refused frame has changed something")
	}
}

func TestGarbageFromAWorkerFailsItsStepAtOnce(t *testing.T) {
	_, target := serve(t, 0)
	_, w := declare(t, target, gradmesh.Options{Workers: 2, Timeout: time.Hour})
	raw := dialRaw(t, target, wire.Team{Workers: 2, Lanes: 2, Staleness: wire.Sync}, 1)
	waiting := w.StartPush(ctx, []float32{1, 1})
	if _, err := raw.ask(wire.Header{Op: 99}, new(wire.Payload)); !errors.Is(err, param.ErrProtocol) {
		t.Errorf("the sender got %v", err)
	}
	if err := waiting.Wait(); !errors.Is(err, param.ErrUnavailable) {
		t.Errorf("the other worker got %v", err)
	}
}

// Well-formed frames with senseless contents reach further than random bytes.
func TestSenselessRequestsGetAnAnswer(t *testing.T) {
	h, target := serve(t, 64<<20)
	declare(t, target, gradmesh.Options{})
	r := rand.New(rand.NewPCG(1, 1))
	number := func() int { return []int{0, 0, 1, 1, 2, 2, 3, 4, 10, 1 << 20, 1 << 62}[r.IntN(11)] }
	ids := func() []uint64 { return slices.Repeat([]uint64{uint64(number())}, r.IntN(3)) }
	values := func() []byte { return floats(slices.Repeat([]float32{float32(number())}, r.IntN(5))...) }
	raw, seqs, done := dialRaw(t, target, alone, 0), map[[2]uint32]uint64{}, 0
	for i := range 5000 {
		head := wire.Header{Op: wire.Push + wire.Op(r.IntN(5)), Mode: param.Mode(r.IntN(3)), Param: r.Uint32N(5), Block: uint32(r.IntN(9) / 8)}
		p, unit := new(wire.Payload), [2]uint32{head.Param, head.Block}
		switch head.Op {
		case wire.Push:
			seqs[unit]++
			head.Seq, head.Flags = seqs[unit], wire.Flags(r.IntN(4))
			for lane := range 1 + r.IntN(2) {
				p.AddPartial(&wire.Partial{FirstLane: lane, Weight: float32(number()), IDs: ids(), Values: values(), Counts: make([]float32, r.IntN(3))})
			}
		case wire.Pull:
			p.Raw(param.Bytes(ids()))
		case wire.ListIDs:
			head.Seq = uint64(number())
		default:
			from := number()
			p.AddBlock(head.Op, &param.Block{From: from, To: from + number()/2, IDs: ids(), Arrays: [][]byte{values(), values(), values(), values()}[:1+r.IntN(4)]})
		}
		switch _, err := raw.ask(head, p); {
		case err == nil:
			done++
		case errors.Is(err, errEnded) || !wire.IsVerdict(err):
			t.Fatalf("request %d, %+v: %v", i, head, err)
		}
	}
	if done < 500 {
		t.Errorf("only %d requests made sense", done)
	}
	until(t, "all is given back", func() bool { return h.memory.total.Load() == 0 })
}
