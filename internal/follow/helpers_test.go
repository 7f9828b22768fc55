package follow_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

var (
	ctx    = context.Background()
	shared *etcd.Server
	add    = optim.Config{Rule: optim.Add}
)

func TestMain(m *testing.M) {
	must(0, errors.Join(os.Unsetenv("GRADMESH_TOKEN"), os.Unsetenv("GRADMESH_TOKEN_FILE")))
	shared = must(etcd.Start("127.0.0.1:0", wire.Security{}))
	defer shared.Close()
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error of kind %q that says %q", err, kind, words)
	}
}

func wantRollback(t *testing.T, err error, step uint64, meta string) {
	t.Helper()
	if r, ok := errors.AsType[*gradmesh.RolledBack](err); !ok || !errors.Is(err, gradmesh.ErrRolledBack) || r.Step != step || string(r.Meta) != meta {
		t.Fatalf("got %v (%+v), want a rollback to step %d with meta %q", err, r, step, meta)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// A job is some servers that can be lost.
type job struct {
	t       testing.TB
	target  string
	options pserver.Options
	address string
	board   *cluster.Board    // nil for a lone server
	servers []*pserver.Server // that are alive
	all     []*pserver.Server
}

func newCluster(t testing.TB, servers int) *job {
	url := shared.URL(cluster.NewID())
	j := &job{t: t, target: url, address: "127.0.0.1:0", board: must(cluster.Open(ctx, url, wire.Security{}, time.Minute))}
	t.Cleanup(func() { j.board.Close() })
	j.options = pserver.Options{Cluster: url, Lease: time.Minute, Checkpoints: pserver.Checkpoints{Dir: t.TempDir(), Every: -1}}
	t.Cleanup(j.close)
	for range servers {
		j.start()
	}
	j.settle()
	return j
}

func newLone(t testing.TB) *job {
	address := testnet.Reserve(t)
	j := &job{t: t, target: address, address: address, options: pserver.Options{Checkpoints: pserver.Checkpoints{Dir: t.TempDir(), Every: -1}}}
	t.Cleanup(j.close)
	j.start()
	return j
}

// eachJob runs a test on a cluster, and on a lone server.
func eachJob(t *testing.T, test func(*testing.T, *job)) {
	t.Parallel()
	t.Run("cluster", func(t *testing.T) { t.Parallel(); test(t, newCluster(t, 2)) })
	t.Run("lone", func(t *testing.T) { t.Parallel(); test(t, newLone(t)) })
}

func (j *job) start() {
	s, err := pserver.Listen(j.address, j.options)
	check(j.t, err)
	j.servers, j.all = append(j.servers, s), append(j.all, s)
}

// close comes after the clients have closed, which would otherwise wait to say goodbye.
func (j *job) close() {
	for _, s := range j.all {
		s.Close()
	}
}

// settle waits until the shards are on exactly the live servers, and returns that plan.
func (j *job) settle() plan.Plan {
	if j.board == nil || len(j.servers) == 0 {
		return plan.Plan{}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	v, err := j.board.Await(ctx, func(v *cluster.View) bool {
		for _, s := range j.servers {
			if !strings.Contains(strings.ReplaceAll(v.Plan.Target(), "#", ","), s.Addr()+",") {
				return false
			}
		}
		return v.Plan.Phase == plan.Running && len(v.Plan.Servers) == len(j.servers)
	})
	if err != nil {
		j.t.Fatalf("%v: %+v", err, j.board.View())
	}
	return v.Plan
}

func (j *job) join() {
	j.start()
	j.settle()
}

// drain takes the first server away, which has the last word on names and is the steward.
func (j *job) drain() {
	check(j.t, j.servers[0].Drain(ctx))
	j.servers = j.servers[1:]
	j.settle()
}

// lose ends the last server without warning, and replaces it if it was the only one.
func (j *job) lose() {
	last := len(j.servers) - 1
	check(j.t, j.servers[last].Close())
	if j.servers = j.servers[:last]; last == 0 {
		j.start()
	}
	j.settle()
}

func (j *job) open(o gradmesh.Options) *gradmesh.Client { return open(j.t, j.target, o) }

func open(t testing.TB, target string, o gradmesh.Options) *gradmesh.Client {
	c, err := gradmesh.Open(ctx, target, o)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// together runs a function for each rank, and returns one that waits for them all.
func together(t *testing.T, n int, work func(rank int) error) (wait func()) {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for rank := range n {
		wg.Go(func() {
			if errs[rank] = work(rank); errs[rank] != nil {
				t.Errorf("rank %d: %v", rank, errs[rank])
			}
		})
	}
	return func() {
		t.Helper()
		if wg.Wait(); errors.Join(errs...) != nil {
			t.FailNow()
		}
	}
}

func counter(c *gradmesh.Client, name string) *gradmesh.TensorOf[int64] {
	return must(gradmesh.DeclareTensor(ctx, c, name, gradmesh.TensorSpecOf[int64]{Shape: []int{1}, Optimizer: add}))
}

func value[T gradmesh.Number](t *testing.T, tensor *gradmesh.TensorOf[T]) T {
	t.Helper()
	dst := make([]T, 1)
	check(t, tensor.Pull(ctx, dst))
	return dst[0]
}

// untilError repeats a call that does not need the servers, until the client has heard of a loss.
func untilError(call func() error) (err error) {
	for deadline := time.Now().Add(time.Minute); err == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		err = call()
	}
	return err
}
