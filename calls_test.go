package gradmesh

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A slowLink's pushes take 10 seconds, of which 4 are for other workers, and
// its pulls take 3. The tests run on synctest's clock.
type slowLink struct {
	link.Link
	closed chan struct{}
}

type slowParam struct {
	link.Param
	closed chan struct{}
}

func (l slowLink) Declare(ctx context.Context, spec param.Spec, values []byte) (link.Param, error) {
	p, err := l.Link.Declare(ctx, spec, values)
	return slowParam{p, l.closed}, err
}

func (l slowLink) Close() error {
	close(l.closed)
	return l.Link.Close()
}

func (p slowParam) Pull(_ context.Context, _ link.Pull, done link.Done) { go p.finish(done, 3, 0) }
func (p slowParam) Push(_ context.Context, _ link.Push, done link.Done) { go p.finish(done, 10, 4) }

func (p slowParam) finish(done link.Done, seconds, waited time.Duration) {
	select {
	case <-time.After(seconds * time.Second):
		done.Finish(nil, waited*time.Second)
	case <-p.closed:
		done.Finish(ErrClosed, 0)
	}
}

func onSlowLink(t *testing.T, o Options, test func(t *testing.T, c *Client, w *Tensor)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := Open(t.Context(), "", o)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		c.link = slowLink{c.link, make(chan struct{})}
		w, err := c.Tensor(t.Context(), "w", TensorSpec{Shape: []int{1}, Optimizer: optim.New(optim.SGD, 1)})
		if err != nil {
			t.Fatal(err)
		}
		test(t, c, w)
	})
}

func TestBlockedTimeCountsOverlapsOnce(t *testing.T) {
	onSlowLink(t, Options{}, func(t *testing.T, c *Client, w *Tensor) {
		ctx, x := t.Context(), []float32{1}
		want := func(when string, err error, push, waiting, pull time.Duration) {
			t.Helper()
			if s := c.Stats(); err != nil || s.Push != push*time.Second || s.Waiting != waiting*time.Second || s.Pull != pull*time.Second {
				t.Errorf("%s: push %v, waiting %v, pull %v, error %v; want %d, %d and %d seconds", when, s.Push, s.Waiting, s.Pull, err, push, waiting, pull)
			}
		}
		want("one after the other", errors.Join(w.Push(ctx, x), w.Pull(ctx, x)), 6, 4, 3)

		var errs [3]error
		var wg sync.WaitGroup
		wg.Go(func() { errs[0] = w.Push(ctx, x) })
		wg.Go(func() { errs[1] = w.Push(ctx, x) })
		time.Sleep(5 * time.Second)
		errs[2] = w.Pull(ctx, x)
		wg.Wait()
		want("side by side", errors.Join(errs[:]...), 6+3, 4+4, 3+3)

		call := w.StartPull(ctx, x)
		time.Sleep(2 * time.Second)
		want("partly behind other work", call.Wait(), 9, 8, 6+1)

		w.StartPush(ctx, x)
		time.Sleep(time.Second)
		want("flushed", c.Flush(ctx), 9+5, 8+4, 7)
	})
}

func TestFlushDoesNotWaitForLaterCalls(t *testing.T) {
	onSlowLink(t, Options{}, func(t *testing.T, c *Client, w *Tensor) {
		start := time.Now()
		w.StartPull(t.Context(), []float32{0})
		time.AfterFunc(time.Second, func() { w.StartPush(t.Context(), []float32{1}) })
		if err := c.Flush(t.Context()); err != nil || time.Since(start) != 3*time.Second {
			t.Errorf("Flush returned %v after %v", err, time.Since(start))
		}
	})
}

func TestCloseGivesUpAfterTheTimeout(t *testing.T) {
	onSlowLink(t, Options{Timeout: 5 * time.Second}, func(t *testing.T, c *Client, w *Tensor) {
		start, pull, push := time.Now(), w.StartPull(t.Context(), []float32{0}), w.StartPush(t.Context(), []float32{1})
		if err := c.Close(); !errors.Is(err, ErrUnavailable) || time.Since(start) != 5*time.Second {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
		if pull.Wait() != nil || !errors.Is(push.Wait(), ErrClosed) {
			t.Errorf("the pull ended with %v, and the push with %v", pull.Wait(), push.Wait())
		}
	})
}

func TestPushThatIsHeldBackCanBeCancelled(t *testing.T) {
	onSlowLink(t, Options{}, func(t *testing.T, c *Client, w *Tensor) {
		first := w.StartPush(t.Context(), []float32{1})
		go func() { _, _ = c.Digest(t.Context()) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := w.Push(ctx, []float32{1}); !errors.Is(err, context.DeadlineExceeded) || w.Step() != 1 {
			t.Errorf("the push returned %v, and the next step is %d", err, w.Step())
		}
		if err := first.Wait(); err != nil {
			t.Error(err)
		}
	})
}

type forgetfulLink struct{ link.Link }

func (forgetfulLink) FinishInit(context.Context) error { return ErrUnavailable }

func TestInitCanBeginAgainAfterItFailsToFinish(t *testing.T) {
	onSlowLink(t, Options{}, func(t *testing.T, c *Client, _ *Tensor) {
		c.link = forgetfulLink{c.link}
		for range 2 {
			if chosen, err := c.BeginInit(t.Context()); !chosen || !errors.Is(c.FinishInit(t.Context()), ErrUnavailable) {
				t.Errorf("chosen is %v, with error %v", chosen, err)
			}
		}
	})
}
