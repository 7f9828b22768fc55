package keeper

import (
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/optim"
)

const crewSize = 2

// A crew is workers that push until they are stopped.
type crew struct {
	errgroup.Group
	mu     sync.Mutex
	pushes [crewSize]int
	limit  int
}

func (j *job) newCrew(target string, mode gradmesh.Consistency, rule optim.Config, gradient func(n, rank int) []float32) *crew {
	c := &crew{limit: math.MaxInt}
	for rank := range crewSize {
		client := must(gradmesh.Open(j.ctx, target, gradmesh.Options{Workers: crewSize, Rank: rank, Consistency: mode}))
		c.Go(func() error {
			defer client.Close()
			m, err := declare(j.ctx, client, rule)
			for n := 0; err == nil && c.note(rank, n); n++ {
				err = m.push(n, gradient(n, rank))
			}
			return errors.Join(err, client.Leave(j.ctx))
		})
	}
	return c
}

func (c *crew) note(rank, pushes int) (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pushes[rank] = pushes
	return pushes < c.limit
}

func (c *crew) least() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Min(c.pushes[:])
}

// goOn waits until every worker has taken another step.
func (j *job) goOn(c *crew) {
	j.t.Helper()
	from := c.least()
	j.until("steps go on", func() bool { return c.least() > from+parameters })
}

// stop returns how many pushes each has made.
func (c *crew) stop() (int, error) {
	c.mu.Lock()
	c.limit = (slices.Max(c.pushes[:])/parameters + 1) * parameters
	c.mu.Unlock()
	return c.limit, c.Wait()
}

func inEveryMode(t *testing.T, test func(*testing.T, gradmesh.Consistency)) {
	for _, mode := range []gradmesh.Consistency{gradmesh.Sync, gradmesh.Async, gradmesh.Staleness(1)} {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}

func TestACheckpointHasWholeStepsWhileClientsPush(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		j := newJob(t)
		j.settings.Keep = 6
		p := j.runningOn(j.start(3)...)
		c, last := j.newCrew(p.Target(), mode, add, func(int, int) []float32 { return ones }), float32(0)
		for range j.settings.Keep {
			j.goOn(c)
			must(j.checkpoint(p, ""))
		}
		must(c.stop())
		for _, written := range j.board.View().Plan.Checkpoints {
			values := must(declare(j.ctx, j.read(written.Name), add)).values()
			if low, high := slices.Min(values), slices.Max(values); low != high || low <= last {
				t.Fatalf("a checkpoint has from %v to %v pushes, and the one before had %v", low, high, last)
			}
			last = values[0]
		}
	})
}

func TestMovingShardsUnderLoadLosesNothing(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		j, rule := newJob(t), add
		url := j.moveToEtcd()
		if mode == gradmesh.Sync {
			rule = adam
		}
		servers := j.start(1)
		c := j.newCrew(url, mode, rule, gradient)
		j.goOn(c)
		servers = append(servers, j.start(2)...)
		j.runningOn(servers...)
		for range 2 {
			j.goOn(c)
			check(t, servers[0].Drain(j.ctx))
			servers = servers[1:]
			j.runningOn(servers...)
		}
		j.goOn(c)
		pushes, p := must(c.stop()), j.board.View().Plan

		alone := must(gradmesh.Open(j.ctx, "", gradmesh.Options{}))
		defer alone.Close()
		m, sum := must(declare(j.ctx, alone, rule)), make([]float32, wideSize)
		for n := range pushes {
			a, b := gradient(n, 0), gradient(n, 1)
			for i := range sum {
				sum[i] = a[i] + b[i]
			}
			check(t, m.push(n, sum))
		}
		if got := must(j.open(p, gradmesh.Options{}).Digest(j.ctx)); got != m.digest() || p.Losses != 0 {
			t.Errorf("after %d pushes and %d losses the digest is %s, but in one process %s", pushes, p.Losses, got, m.digest())
		}
	})
}

func TestASetIsWholeInACheckpointAndIsNoStep(t *testing.T) {
	j := newJob(t)
	j.settings.Keep = 6
	p := j.runningOn(j.start(3)...)
	m := must(declare(j.ctx, j.open(p, gradmesh.Options{}), add))
	check(t, m.steps(0, 1), m.wide.Set(j.ctx, ones))
	must(j.checkpoint(p, "")) // it would wait for the other parameters' second push

	var setting errgroup.Group
	stop := make(chan struct{})
	setting.Go(func() (err error) {
		for value := float32(2); err == nil; value++ {
			select {
			case <-stop:
				return nil
			default:
				err = m.wide.Set(j.ctx, slices.Repeat([]float32{value}, wideSize))
			}
		}
		return err
	})
	for range j.settings.Keep {
		must(j.checkpoint(p, ""))
	}
	close(stop)
	check(t, setting.Wait())
	for _, written := range j.board.View().Plan.Checkpoints {
		if wide := must(declare(j.ctx, j.read(written.Name), add)).values()[:wideSize]; slices.Min(wide) != slices.Max(wide) {
			t.Errorf("a checkpoint has values from %v to %v", slices.Min(wide), slices.Max(wide))
		}
	}
}

func TestACutDoesNotWaitForEverForTheRestOfAStep(t *testing.T) {
	j := newJob(t)
	j.pace.Stuck = 50 * time.Millisecond
	p := j.runningOn(j.start(2)...)
	m := j.model(p)
	check(t, m.steps(0, 1), m.push(0, ones))
	before := j.board.View().Plan.Attempts
	name := must(j.checkpoint(p, ""))
	if attempts := j.board.View().Plan.Attempts - before; attempts != 2 || must(j.read(name).Digest(j.ctx)) != m.digest() {
		t.Errorf("%d attempts, and perhaps another digest", attempts)
	}
}

func TestAHoldEndsWhenThePlanStopsMoving(t *testing.T) {
	j := newJob(t)
	j.pace.Hold = 200 * time.Millisecond
	steward := must(j.board.JoinAsServer(j.ctx, plan.Member{Server: plan.Server{ID: "idle"}, Spare: true}, 0))
	s := j.start(1)[0]
	steerUntil := func(fits func(*plan.Plan) bool) plan.Plan {
		for v := j.board.View(); !fits(&v.Plan); v = j.board.View() {
			next := plan.Decide(&plan.World{Settings: *v.Settings, Plan: v.Plan, Members: v.Servers, Ask: plan.Ask{ID: "ask", Generation: v.Plan.Generation}})
			check(t, steward.Put(j.ctx, v, map[cluster.Doc]any{cluster.PlanDoc: next}))
		}
		return j.board.View().Plan
	}
	progress := func(v *cluster.View) *plan.Progress { return &v.Servers[1].Report.Progress }
	m := j.model(steerUntil(func(p *plan.Plan) bool { return p.Phase == plan.Running }))
	steerUntil(func(p *plan.Plan) bool { return p.Attempt != nil })
	must(j.board.Await(j.ctx, func(v *cluster.View) bool { return progress(v).Attempt != 0 }))

	check(t, m.steps(0, 2))
	must(m.client.Table(j.ctx, "more", gradmesh.TableSpec{Dim: 1, Optimizer: add}))
	must(j.board.Await(j.ctx, func(v *cluster.View) bool { return progress(v).Failure != "" }))
	wantError(t, errors.New(steerUntil(func(p *plan.Plan) bool { return p.Answer.Ask != "" }).Answer.Failure), s.Address, "has not gone on")
}

func TestShardsDoNotMoveUnderAClientThatInitialises(t *testing.T) {
	j := newJob(t)
	servers := j.start(1)
	c := j.open(j.runningOn(servers...), gradmesh.Options{})
	must(c.BeginInit(j.ctx))
	servers = append(servers, j.start(1)...)
	j.await(func(p *plan.Plan) bool { return p.MoveFailure != "" })
	m := must(declare(j.ctx, c, adam))
	check(t, m.steps(0, 1), c.FinishInit(j.ctx))

	p := j.runningOn(servers...)
	if m = j.model(p); must(m.client.BeginInit(j.ctx)) {
		t.Error("a second client is chosen to initialise")
	}
	j.wantDigest(m, 1)
}
