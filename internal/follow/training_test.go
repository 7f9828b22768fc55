package follow_test

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

const (
	lanes, dim = 4, 4
	wide       = 3 << 16 // values in a tensor of three blocks
)

// A training is a run whose every gradient depends on all the steps before it.
type training struct {
	workers      int
	checkpointAt uint64 // unless 0
	reached      atomic.Uint64
	rollbacks    chan error

	mu           sync.Mutex
	begun, limit uint64 // the highest step that any worker has, and the one at which it ends
}

func newTraining(workers int) *training {
	return &training{workers: workers, rollbacks: make(chan error, 100), limit: math.MaxUint64}
}

func (tr *training) begin(step uint64) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.begun = max(tr.begun, step)
	return step < tr.limit
}

// finish lets the run end soon, and returns the digest of as many steps in one process.
func (tr *training) finish(t *testing.T) (undisturbed string) {
	alone := newTraining(1)
	tr.mu.Lock()
	tr.limit, alone.limit = tr.begun+3, tr.begun+3
	tr.mu.Unlock()
	return alone.start(t, "")()
}

// start returns a function that waits for the end, and gives the digest.
func (tr *training) start(t *testing.T, target string) (digest func() string) {
	clients := make([]*gradmesh.Client, tr.workers)
	for rank := range clients {
		clients[rank] = open(t, target, gradmesh.Options{Workers: tr.workers, Rank: rank, Lanes: lanes, Seed: 1})
	}
	wait := together(t, tr.workers, func(rank int) error { return tr.work(clients[rank]) })
	return func() string {
		wait()
		return must(clients[0].Digest(ctx))
	}
}

func (tr *training) work(c *gradmesh.Client) error {
	normal := gradmesh.Init{Kind: gradmesh.Normal, Std: 1}
	w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{wide}, Init: normal, Optimizer: optim.New(optim.Adam, 0.01)}))
	table := must(c.Table(ctx, "t", gradmesh.TableSpec{
		Dim: dim, Init: normal, Reduce: gradmesh.Mean, Optimizer: optim.Config{Rule: optim.Adagrad, L2PerOccurrence: 0.01},
	}))
	values := make([]float32, wide)
	for step := uint64(0); ; {
		var err error
		if !tr.begin(step) {
			if err = c.WaitForAll(ctx); err == nil {
				return nil
			}
		} else if err = train(c, w, table, values, step); err == nil && step+1 == tr.checkpointAt {
			err = c.Checkpoint(ctx, fmt.Appendf(nil, `{"next":%d}`, step+1))
		}
		if r, ok := errors.AsType[*gradmesh.RolledBack](err); ok {
			tr.rollbacks <- err
			step = r.Step
		} else if err != nil {
			return err
		} else {
			step++
			tr.reached.Store(step)
		}
	}
}

func train(c *gradmesh.Client, w *gradmesh.Tensor, table *gradmesh.Table, values []float32, step uint64) error {
	first, end := c.Lanes()
	ids := []gradmesh.ID{step % 7, step % 5, 100 + step%11, 200 + step}
	rows := make([]float32, len(ids)*dim)
	if err := w.Pull(ctx, values); err != nil {
		return err
	}
	if err := table.Pull(ctx, rows, ids); err != nil {
		return err
	}
	for i := 0; i < wide; i += 1000 {
		values[i] += rows[i%len(rows)]
	}
	for lane := first; lane < end; lane++ {
		p, grads := gradmesh.Partial{Step: step, FirstLane: lane, Lanes: 1, Weight: float32(1 + lane)}, make([]float32, len(rows))
		for i := range grads {
			grads[i] = rows[i] * values[lane+i]
		}
		table.StartPushPartial(ctx, p, ids, grads, []float32{1, 2, 1, float32(lane)})
		w.StartPushPartial(ctx, p, values, nil)
	}
	return c.Flush(ctx)
}

// await waits until the run is past a step.
func (tr *training) await(t *testing.T, step uint64) {
	for tr.reached.Load() < step && !t.Failed() {
		time.Sleep(time.Millisecond)
	}
}

func TestTrainingGoesOnThroughJoinsAndDrains(t *testing.T) {
	t.Parallel()
	// One of three workers has lanes 2 and 3, so its pushes are sums.
	for _, workers := range []int{1, 3} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			j, tr := newCluster(t, 1), newTraining(workers)
			digest := tr.start(t, j.target)
			for _, change := range []func(){j.join, j.join, j.drain, j.drain} {
				tr.await(t, tr.reached.Load()+2)
				change()
			}
			undisturbed := tr.finish(t)
			want(t, "the digest", digest(), undisturbed)
			want(t, "the number of rollbacks", len(tr.rollbacks), 0)
		})
	}
}

func TestReplayingAfterALossGivesTheSameBits(t *testing.T) {
	eachJob(t, func(t *testing.T, j *job) {
		tr := newTraining(3)
		tr.checkpointAt = 3
		digest := tr.start(t, j.target)
		for range 2 {
			tr.await(t, 6)
			j.lose()
			for range tr.workers {
				wantRollback(t, <-tr.rollbacks, 3, `{"next":3}`)
			}
			tr.reached.Store(0)
		}
		tr.await(t, 4)
		undisturbed := tr.finish(t)
		want(t, "the digest", digest(), undisturbed)
		want(t, "the number of further rollbacks", len(tr.rollbacks), 0)
	})
}

func TestALossAfterAMoveGoesBackToTheMove(t *testing.T) {
	t.Parallel()
	j, tr := newCluster(t, 1), newTraining(2)
	digest := tr.start(t, j.target)
	tr.await(t, 2)
	j.join()
	moved := j.settle().Step
	tr.await(t, moved+2)
	j.lose()
	for range tr.workers {
		wantRollback(t, <-tr.rollbacks, moved, "")
	}
	undisturbed := tr.finish(t)
	want(t, "the digest", digest(), undisturbed)
}

func TestAGenerationCannotBeOutlived(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*job){"a move": (*job).join, "a loss": (*job).lose} {
		t.Run(name, func(t *testing.T) {
			j := newCluster(t, 2)
			p := j.settle()
			o := gradmesh.Options{Workers: 2, Timeout: time.Hour}
			c := open(t, p.Target(), o)
			n := counter(c, "n")
			waiting := n.StartPush(ctx, []int64{1})
			end(j)
			wantError(t, waiting.Wait(), gradmesh.ErrUnavailable, "server 127.0.0.1:")
			wantError(t, n.Pull(ctx, make([]int64, 1)), gradmesh.ErrUnavailable, "server 127.0.0.1:")
			_, err := gradmesh.Open(ctx, p.Target(), o)
			wantError(t, err, gradmesh.ErrUnavailable, "server 127.0.0.1:")
		})
	}
}

func TestABoundWorkerThatClosesHasNotLeft(t *testing.T) {
	t.Parallel()
	p := newCluster(t, 2).settle()
	stays, goes := open(t, p.Target(), gradmesh.Options{Workers: 2, Timeout: 3 * time.Second}), open(t, p.Target(), gradmesh.Options{Workers: 2, Rank: 1, Timeout: time.Hour})
	waiting := counter(goes, "other").StartPush(ctx, []int64{1})
	wantError(t, goes.Close(), gradmesh.ErrClosed, "other")
	wantError(t, waiting.Wait(), gradmesh.ErrClosed, "")
	wantError(t, counter(stays, "n").Push(ctx, []int64{1}), gradmesh.ErrUnavailable, "worker 1")
}

func TestABoundClientPullsFromEveryServer(t *testing.T) {
	t.Parallel()
	j := newCluster(t, 3)
	p := j.settle()
	table := must(open(t, p.Target(), gradmesh.Options{}).Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: add}))
	check(t, table.Pull(ctx, make([]float32, 1), []gradmesh.ID{7}))
	servers := must(gradmesh.ReadStatus(ctx, j.target, gradmesh.Options{})).Servers
	want(t, "the number of servers", len(servers), 3)
	for _, s := range servers {
		want(t, "the number of pulls", s.Pulls, 1)
	}
}

func TestPlainServersHaveNoCheckpoints(t *testing.T) {
	s := must(pserver.Listen("127.0.0.1:0", pserver.Options{}))
	defer s.Close()
	c := open(t, s.Addr(), gradmesh.Options{})
	wantError(t, c.Checkpoint(ctx, nil), gradmesh.ErrUnsupported, "--checkpoint-dir")
	_, _, ok := c.Restored()
	want(t, "restored", ok, false)
	for _, number := range []string{"", "0", "-1", "7#8", "x"} {
		_, err := gradmesh.Open(ctx, s.Addr()+"#"+number, gradmesh.Options{})
		wantError(t, err, gradmesh.ErrInvalid, "generation")
	}
}
