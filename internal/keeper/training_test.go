package keeper

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// regroup starts a generation, which must be at a step.
func (j *job) regroup(step uint64, servers int) (plan.Plan, *model) {
	j.t.Helper()
	p := must(j.seat.Regroup(j.ctx))
	if p.Step != step || len(p.Servers) != servers {
		j.t.Fatalf("got step %d on %d servers, want %d on %d", p.Step, len(p.Servers), step, servers)
	}
	return p, j.model(p)
}

func (j *job) model(p plan.Plan) *model {
	return must(declare(j.ctx, j.open(p, gradmesh.Options{}), adam))
}

func (j *job) wantDigest(m *model, steps int) {
	j.t.Helper()
	if got, want := m.digest(), digestAfter(j.ctx, steps); got != want {
		j.t.Errorf("the digest is %s, but after %d steps in one process %s", got, steps, want)
	}
}

func TestTrainingOutlivesEveryChange(t *testing.T) {
	j := newTraining(t)
	servers := j.start(2)
	_, m := j.regroup(0, 2)
	check(t, m.steps(0, 3))

	t.Log("a worker dies with a step half pushed")
	check(t, m.push(0, ones))
	p, m := j.regroup(3, 2)
	check(t, m.steps(3, 5))
	must(j.checkpoint(p, ""))
	check(t, m.steps(5, 7))

	t.Log("the steward dies, and a spare takes its shards")
	spare := must(j.try(Options{Spare: true}))
	servers[0].kill()
	if p, m = j.regroup(5, 2); p.Losses != 1 || p.Place(spare.ID()) < 0 {
		t.Errorf("%+v", p)
	}
	check(t, m.steps(5, 8))

	t.Log("a server joins, and gets no shards until there is a checkpoint to move")
	j.start(1)
	p, _ = j.regroup(8, 2)
	must(j.checkpoint(p, ""))
	p, m = j.regroup(8, 3)
	check(t, m.steps(8, 10))

	t.Log("one drains")
	var draining sync.WaitGroup
	draining.Go(func() { check(t, servers[1].Drain(j.ctx)) })
	j.await(func(p *plan.Plan) bool { return p.Unsettled })
	must(j.checkpoint(p, ""))
	if p, m = j.regroup(10, 2); p.Losses != 1 {
		t.Errorf("moving has cost steps: %+v", p)
	}
	draining.Wait()
	check(t, m.steps(10, 11))
	j.wantDigest(m, 11)

	check(t, j.seat.Put(j.ctx, j.board.View(), map[cluster.Doc]any{cluster.OutcomeDoc: cluster.Outcome{Failure: "it diverged"}}))
	wantError(t, spare.Wait(), "it diverged")
}

func TestAFenceFailsAnOpenStepAndItsZombiesChangeNothing(t *testing.T) {
	j := newTraining(t)
	j.start(2)
	old, m := j.regroup(0, 2)
	check(t, m.steps(0, 2))
	pair := must(declare(j.ctx, j.open(old, gradmesh.Options{Workers: 2}), adam))
	half := pair.small.StartPush(j.ctx, ones[:smallSize])
	j.until("the push has come", func() bool {
		s := must(gradmesh.ReadStatus(j.ctx, old.Target(), gradmesh.Options{})).Servers
		return s[0].Waiting+s[1].Waiting > 0
	})

	_, fresh := j.regroup(2, 2)
	_, late := gradmesh.Open(j.ctx, old.Target(), gradmesh.Options{})
	for i, err := range []error{half.Wait(), m.push(0, ones), m.push(1, ones), m.push(2, ones), late} {
		if !errors.Is(err, wire.ErrFenced) {
			t.Errorf("call %d: got %v", i, err)
		}
	}
	j.wantDigest(fresh, 2)
}

func TestNoStepOfATrainingFollowsOneThatFailed(t *testing.T) {
	j := newTraining(t)
	j.start(1)
	p, m := j.regroup(0, 1)
	check(t, m.steps(0, 1))
	var pair [2]*model
	for rank := range pair {
		pair[rank] = must(declare(j.ctx, j.open(p, gradmesh.Options{Workers: 2, Rank: rank}), adam))
	}
	both := func(gradient float32) (errs [2]error) {
		g := slices.Repeat([]float32{gradient}, smallSize)
		first := pair[0].small.StartPush(j.ctx, g)
		errs[1] = pair[1].small.Push(j.ctx, g)
		errs[0] = first.Wait()
		return errs
	}
	for _, gradient := range []float32{3e38, 1} {
		for _, err := range both(gradient) {
			wantError(t, err, "overflows")
		}
	}

	t.Log("nor is one taken without a worker that has left")
	check(t, pair[1].client.Leave(j.ctx))
	wantError(t, pair[0].push(0, ones), "a worker has left")

	_, m = j.regroup(1, 1)
	check(t, m.steps(1, 2))
	j.wantDigest(m, 2)
}

func TestAServerThatLostItsSeatComesBackEmpty(t *testing.T) {
	j := newTraining(t)
	servers := j.start(2)
	p, m := j.regroup(0, 2)
	check(t, m.steps(0, 2))
	must(j.checkpoint(p, ""))
	check(t, m.steps(2, 4), j.board.Evict(j.ctx, servers[1].ID()))
	must(j.board.Await(j.ctx, func(v *cluster.View) bool { return len(v.Servers) == 2 }))
	if p, m = j.regroup(2, 2); p.Place(servers[1].ID()) >= 0 || p.Servers[1].Address != servers[1].Address {
		t.Errorf("%+v", p)
	}
	j.wantDigest(m, 2)
}

func TestWhatWasNotPublishedGoesAtAFence(t *testing.T) {
	j := newTraining(t)
	j.start(2)
	_, m := j.regroup(0, 2)
	check(t, m.steps(0, 1))
	must(m.client.BeginInit(j.ctx))
	must(m.client.Table(j.ctx, "half", gradmesh.TableSpec{Dim: 1, Optimizer: add}))

	c := j.open(must(j.seat.Regroup(j.ctx)), gradmesh.Options{})
	if !must(c.BeginInit(j.ctx)) {
		t.Fatal("nobody has finished initialising")
	}
	must(c.Table(j.ctx, "half", gradmesh.TableSpec{Dim: 2, Optimizer: add}))
	check(t, c.FinishInit(j.ctx))
}

func TestAFenceDoesNotWaitForTheVault(t *testing.T) {
	j := newTraining(t)
	servers := j.start(2)
	p, m := j.regroup(0, 2)
	check(t, m.steps(0, 2))
	whole := must(j.checkpoint(p, ""))
	hang := func(prefix string) (hung <-chan struct{}, free func()) {
		reached, freed := make(chan struct{}, 1), make(chan struct{})
		j.vault.set(func(name string) error {
			if strings.HasPrefix(name, prefix) {
				offer(reached, struct{}{})
				<-freed
			}
			return nil
		})
		return reached, sync.OnceFunc(func() { close(freed) })
	}

	hung, free := hang("")
	defer free()
	dropped := make(chan error)
	go func() {
		_, err := j.checkpoint(p, "")
		dropped <- err
	}()
	<-hung
	check(t, m.steps(2, 3))
	_, m = j.regroup(3, 2)
	wantError(t, <-dropped, "has ended")
	j.wantDigest(m, 3)

	t.Log("nor for a restore")
	free()
	hung, freeAgain := hang(whole)
	defer freeAgain()
	third := j.start(1)[0]
	servers[1].kill()
	regrouped := make(chan plan.Plan)
	go func() { regrouped <- must(j.seat.Regroup(j.ctx)) }()
	<-hung
	restoring := j.board.View().Plan.Generation
	check(t, j.board.Evict(j.ctx, third.ID()))
	j.await(func(p *plan.Plan) bool { return p.Generation > restoring && p.Phase == plan.Starting })
	freeAgain()
	j.wantDigest(j.model(<-regrouped), 2)
}
