package follow

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/grad"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/remote"
	"github.com/gradmesh/gradmesh/internal/step"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/optim"
)

// An ending is what a server does with the push in which its first generation ends.
type ending string

const (
	takes      ending = "takes it"
	refuses    ending = "answers that it is fenced"
	dismisses  ending = "gives its verdict"
	hangsUp    ending = "hangs up"
	stopsShort ending = "hangs up in mid-answer"
)

// A stage has two servers play their endings, and then a second generation.
type stage struct {
	addresses []string
	spec      param.Spec
	arrived   sync.WaitGroup // the push, at each
	moved     atomic.Bool
	restoring atomic.Bool

	mu       sync.Mutex
	pushed   []float32 // in the second generation
	priority int64
}

func newStage(t *testing.T, endings ...ending) *stage {
	s := new(stage)
	for i := 0; s.spec.Name == "" || param.ServerOf(s.spec.Cut().Shard(0), 2) == param.ServerOf(s.spec.Cut().Shard(1), 2); i++ {
		var err error
		if s.spec, err = (param.Spec{Name: fmt.Sprint(i), Kind: param.Tensor, Shape: []int{2 << 16}, Optimizer: optim.Config{Rule: optim.Add}}).Resolve(); err != nil {
			t.Fatal(err)
		}
	}
	s.arrived.Add(len(endings))
	for _, e := range endings {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { l.Close() })
		s.addresses = append(s.addresses, l.Addr().String())
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				go s.serve(conn, e)
			}
		}()
	}
	return s
}

func (s *stage) serve(raw net.Conn, e ending) {
	defer raw.Close()
	if _, err := wire.Accept(raw, wire.Security{}); err != nil {
		return
	}
	conn := wire.NewConn(raw, new(wire.Traffic))
	answer := func(op wire.Op, id uint64, payload []byte) {
		_ = errors.Join(conn.SendBytes(wire.Header{Op: op, ID: id}, payload), conn.Flush()) // the client may be gone
	}
	var hello wire.Hello
	fenced, sevens := wire.EncodeError(wire.ErrFenced), param.Bytes(slices.Repeat([]float32{7}, 1<<16))
	for h := new(wire.Header); conn.Next(h) == nil; {
		payload := make([]byte, h.Length)
		if conn.Read(payload) != nil {
			return
		}
		switch {
		case h.Op == wire.Beat:
		case h.Op == wire.OpHello && (wire.Unmarshal(payload, &hello) != nil || hello.Resume):
			answer(wire.Failed, 0, fenced)
		case h.Op == wire.OpFind:
			answer(wire.Done, h.ID, wire.Marshal(wire.Found{Record: param.Record{Spec: s.spec}}))
		case h.Op == wire.OpPlan:
			answer(wire.Done, h.ID, wire.Marshal(wire.Standing{}))
		case h.Op == wire.Push && hello.Generation == 1:
			s.arrived.Done()
			s.arrived.Wait()
			s.moved.Store(true)
			switch e {
			case takes:
				answer(wire.Done, h.ID, sevens)
			case refuses:
				answer(wire.Failed, h.ID, fenced)
			case stopsShort:
				head := wire.Header{Op: wire.Done, ID: h.ID, Length: len(sevens)}
				_, _ = raw.Write(append(head.Append(nil), sevens[:100_000]...))
				return
			case hangsUp:
				return
			}
			answer(wire.Failed, 0, fenced)
		case h.Op == wire.Push:
			partials, _ := wire.ParsePartials(nil, payload)
			s.mu.Lock()
			s.pushed, s.priority = append(s.pushed, param.Numbers[float32](partials[0].Values)...), h.Priority
			s.mu.Unlock()
			fallthrough
		case h.Op == wire.Pull:
			answer(wire.Done, h.ID, sevens)
		default:
			answer(wire.Done, h.ID, nil)
		}
	}
}

func (s *stage) next(ctx context.Context, last id) (id, []string, error) {
	for last.number > 0 && (last.number > 1 || !s.moved.Load() || s.restoring.Load()) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return id{number: last.number + 1}, s.addresses, ctx.Err()
}

func (*stage) during(ctx context.Context, _ id) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}
func (*stage) confirms(id, wire.Standing) bool { return true }
func (s *stage) prospect() prospect            { return prospect{restoring: s.restoring.Load()} }
func (*stage) close()                          {}

type outcome chan error

func (o outcome) Finish(err error, _ time.Duration) { o <- err }

// pushPull starts a push of ones whose values are to take their place.
func (s *stage) pushPull(ctx context.Context, t *testing.T, timeout time.Duration) (*Link, []float32, outcome) {
	l, err := open(t.Context(), s, remote.Options{Lanes: 1, Workers: 1, Threads: 1, Staleness: wire.Sync, Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	values, load, done := slices.Repeat([]float32{1}, 2<<16), new(grad.Load), make(outcome, 1)
	p, err := l.Find(t.Context(), s.spec.Name)
	if err := errors.Join(err, load.Fill(grad.FormOf(&s.spec), nil, param.Bytes(values), nil, true, false, 1)); err != nil {
		t.Fatal(err)
	}
	p.SetPriority(3)
	p.Push(ctx, link.Push{Tree: &grad.Tree{Leaves: []step.Leaf[*grad.Load]{{Load: load}}}, Dst: param.Bytes(values)}, done)
	load.Drop()
	return l, values, done
}

func TestAPushIsRepeatedOnlyIfNoServerHasTakenIt(t *testing.T) {
	const again, once, unknown = "is repeated", "is not repeated", "fails"
	for endings, want := range map[[2]ending]string{
		{refuses, refuses}: again, {refuses, hangsUp}: again, {hangsUp, dismisses}: again,
		{takes, hangsUp}: once, {stopsShort, hangsUp}: once, {takes, stopsShort}: once,
		{hangsUp, hangsUp}: unknown, {takes, refuses}: unknown, {dismisses, stopsShort}: unknown,
	} {
		t.Run(fmt.Sprintf("one %s, the other %s", endings[0], endings[1]), func(t *testing.T) {
			s := newStage(t, endings[:]...)
			_, values, done := s.pushPull(t.Context(), t, time.Minute)
			err := <-done
			s.mu.Lock()
			defer s.mu.Unlock()
			got := fmt.Sprintf("ends with %v, and sends %d values at priority %d", err, len(s.pushed), s.priority)
			switch answered := err == nil && slices.Equal(values, slices.Repeat([]float32{7}, len(values))); {
			case answered && s.priority == 3 && slices.Equal(s.pushed, slices.Repeat([]float32{1}, len(values))):
				got = again
			case answered && s.pushed == nil:
				got = once
			case errors.Is(err, param.ErrUnavailable) && s.pushed == nil:
				got = unknown
			}
			if got != want {
				t.Errorf("it %s; want one that %s", got, want)
			}
		})
	}
}

func TestACancelledPushIsNotLostInSilence(t *testing.T) {
	s := newStage(t, hangsUp, hangsUp)
	s.restoring.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	l, _, done := s.pushPull(ctx, t, time.Minute)
	s.arrived.Wait()
	if cancel(); !errors.Is(<-done, context.Canceled) {
		t.Fatal("it was not cancelled")
	}
	s.restoring.Store(false)
	if first, second := l.Leave(t.Context(), false), l.Leave(t.Context(), false); !errors.Is(first, param.ErrUnavailable) || second != nil {
		t.Errorf("leaving gave %v, and then %v", first, second)
	}
}

func TestARestoreMayOutlastTheTimeOut(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	s := newStage(t, refuses, refuses)
	s.restoring.Store(true)
	_, _, done := s.pushPull(t.Context(), t, timeout)
	time.Sleep(timeout + 5*lookAgain)
	s.restoring.Store(false)
	if err := <-done; err != nil {
		t.Error(err)
	}
}
