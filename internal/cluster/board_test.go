package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/plan"
)

func TestInMemory(t *testing.T) { conform(t, shared(cluster.InMemory)) }

func TestWritesThatArriveTwiceOrLate(t *testing.T) { conform(t, shared(cluster.Echoing)) }

func TestOnEmbeddedEtcd(t *testing.T) {
	server := embedded(t, "127.0.0.1:0")
	conform(t, separate(server.URL))
}

// A pair is how two processes see one new job.
type pair func(t *testing.T) (a, b *cluster.Board)

func shared(create func() *cluster.Board) pair {
	return func(t *testing.T) (a, b *cluster.Board) {
		a = create()
		t.Cleanup(func() { a.Close() })
		return a, a
	}
}

func separate(url func(job string) string) pair {
	return func(t *testing.T) (a, b *cluster.Board) {
		at := url(cluster.NewID())
		return open(t, at), open(t, at)
	}
}

// conform checks what every board promises.
func conform(t *testing.T, boards pair) {
	for name, test := range map[string]func(*testing.T, *cluster.Board, *cluster.Board){
		"members are listed oldest first":         membersAreListedOldestFirst,
		"documents come back as written":          documentsComeBackAsWritten,
		"a put is all or nothing":                 putIsAllOrNothing,
		"contended puts count exactly":            contendedPutsCountExactly,
		"an evicted member writes nothing":        evictedMemberWritesNothing,
		"clear needs a current view":              clearNeedsCurrentView,
		"bad writes are refused":                  badWritesAreRefused,
		"a newer format is refused":               newerFormatIsRefused,
		"close ends waits":                        closeEndsWaits,
		"regroup waits for its own answer":        regroupWaitsForItsOwnAnswer,
		"checkpoints are asked for one by one":    checkpointsAreAskedForOneByOne,
		"a checkpoint lapses with its generation": checkpointLapsesWithItsGeneration,
	} {
		t.Run(name, func(t *testing.T) {
			a, b := boards(t)
			test(t, a, b)
		})
	}
}

func membersAreListedOldestFirst(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	z, y := join(t, a, "z", longLease), join(t, b, "y", longLease)
	join(t, a, "x", longLease)
	worker := cluster.Worker{ID: "w", Name: "host", CanLead: true}
	_, err := a.JoinAsWorker(ctx, worker, longLease)
	check(t, err)
	before := a.View()

	changed := member("z")
	for step := range uint64(5) {
		changed.Report.Generation = step
		check(t, z.Update(ctx, changed))
	}
	if v := a.View(); servers(v) != "zyx" || !reflect.DeepEqual(v.Servers[0], changed) || len(v.Workers) != 1 || v.Workers[0] != worker {
		t.Fatalf("got %+v", v)
	}
	if before.Servers[0].Report.Generation != 0 {
		t.Fatal("an old view has changed")
	}
	_, err = b.JoinAsServer(ctx, member("x"), longLease)
	wantError(t, err, param.ErrConflict)

	check(t, y.Leave(ctx))
	if got := servers(b.View()); got != "zx" || !isLost(y) || isLost(z) {
		t.Fatalf("after y has left, the servers are %q", got)
	}
	check(t, y.Leave(ctx))
}

func documentsComeBackAsWritten(t *testing.T, a, b *cluster.Board) {
	s := join(t, a, "a", longLease)
	settings := &plan.Settings{Job: "j", Every: time.Minute}
	p := plan.Plan{Generation: 1<<63 + 1, Phase: plan.Running, Attempt: &plan.Attempt{Marks: plan.Marks{"w": {"c": 3}}}}
	job := json.RawMessage(`{"text":"` + strings.Repeat("x", cluster.MaxBytes-4096) + `"}`)
	check(t, s.Put(limited(t), a.View(), docs{
		cluster.SettingsDoc: settings, cluster.PlanDoc: p, cluster.RegroupDoc: 7, cluster.AskDoc: plan.Ask{ID: "ask"},
		cluster.JobDoc: job, cluster.StateDoc: json.RawMessage(nil), cluster.OutcomeDoc: cluster.Outcome{Digest: "d"},
	}))
	for _, v := range []*cluster.View{a.View(), await(t, b, func(v *cluster.View) bool { return v.Regroup != 0 })} {
		got := []any{v.Settings, v.Plan, v.Regroup, v.Ask, v.Job, v.State, v.Outcome}
		want := []any{settings, p, uint64(7), plan.Ask{ID: "ask"}, job, json.RawMessage(nil), &cluster.Outcome{Digest: "d"}}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %.500s", fmt.Sprintf("%+v", got))
		}
	}
}

func putIsAllOrNothing(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	first, second := join(t, a, "a", longLease), join(t, b, "b", longLease)
	old := b.View()
	check(t, first.Put(ctx, a.View(), docs{cluster.RegroupDoc: 1}))
	wantError(t, second.Put(ctx, old, docs{cluster.RegroupDoc: 1, cluster.JobDoc: "mine"}), cluster.ErrStale)
	if v := b.View(); v.Regroup != 1 || v.Job != nil {
		t.Fatalf("after a stale put: %+v", v)
	}
	check(t, second.Put(ctx, old, docs{cluster.JobDoc: "only what is written has to be current"}))
}

func contendedPutsCountExactly(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	var group errgroup.Group
	for i, board := range []*cluster.Board{a, b} {
		s := join(t, board, fmt.Sprint(i), longLease)
		for range 10 {
			group.Go(func() error { return count(ctx, board, s) })
		}
	}
	check(t, group.Wait())
	join(t, a, "last", longLease)
	if n := a.View().Regroup; n != 20 {
		t.Fatalf("20 puts have counted to %d", n)
	}
}

func evictedMemberWritesNothing(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	s := join(t, a, "a", longLease)
	seen := a.View()
	check(t, b.Evict(ctx, "a"))
	wantError(t, s.Put(ctx, seen, docs{cluster.RegroupDoc: 1}), cluster.ErrLost)
	wantError(t, s.Update(ctx, member("a")), cluster.ErrLost)
	_, err := s.Regroup(ctx)
	wantError(t, err, cluster.ErrLost)
	check(t, b.Evict(ctx, "a"))

	join(t, b, "a", longLease)
	wantError(t, s.Put(ctx, seen, docs{cluster.RegroupDoc: 1}), cluster.ErrLost)
	check(t, s.Leave(ctx))
	join(t, b, "b", longLease)
	if v := b.View(); !isLost(s) || v.Regroup != 0 || servers(v) != "ab" {
		t.Fatalf("got %+v", v)
	}
}

func clearNeedsCurrentView(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	old := b.View()
	check(t, b.Clear(ctx, old))
	s := join(t, a, "a", longLease)
	check(t, s.Put(ctx, a.View(), docs{cluster.RegroupDoc: 1, cluster.OutcomeDoc: cluster.Outcome{}}))
	wantError(t, b.Clear(ctx, old), cluster.ErrStale)
	check(t, b.Clear(ctx, await(t, b, func(v *cluster.View) bool { return v.Outcome != nil })))
	if v := b.View(); v.Regroup != 0 || v.Outcome != nil || servers(v) != "a" {
		t.Fatalf("after Clear: %+v", v)
	}
}

func badWritesAreRefused(t *testing.T, a, _ *cluster.Board) {
	ctx := limited(t)
	s := join(t, a, "a", longLease)
	v := a.View()
	wantError(t, s.Put(ctx, v, docs{cluster.JobDoc: strings.Repeat("x", cluster.MaxBytes)}), param.ErrLimit, "job", "1048576")
	wantError(t, s.Put(ctx, v, docs{cluster.PlanDoc: "no plan"}), param.ErrInvalid)
	wantError(t, s.Put(ctx, v, docs{"other": 1}), param.ErrInvalid)
	wantError(t, s.Update(ctx, member("b")), param.ErrInvalid)
	wantError(t, s.Update(ctx, cluster.Worker{ID: "a"}), param.ErrInvalid)
	_, err := a.JoinAsWorker(ctx, cluster.Worker{}, longLease)
	wantError(t, err, param.ErrInvalid)
	check(t, s.Put(ctx, v, docs{cluster.JobDoc: 1, cluster.PlanDoc: plan.Plan{}}))
}

func newerFormatIsRefused(t *testing.T, a, b *cluster.Board) {
	ctx := limited(t)
	check(t, a.PutRaw(ctx, "unknown", "is left alone"))
	join(t, b, "b", longLease)
	check(t, a.PutRaw(ctx, cluster.PlanDoc, "v2 {}"))
	_, err := b.Await(ctx, func(*cluster.View) bool { return false })
	wantError(t, err, param.ErrUnsupported, "plan", "v2", "v1")
}

func closeEndsWaits(t *testing.T, a, _ *cluster.Board) {
	ctx := limited(t)
	s := join(t, a, "a", longLease)
	regrouped := later(func() error { _, err := s.Regroup(ctx); return err })
	await(t, a, func(v *cluster.View) bool { return v.Regroup == 1 })
	check(t, a.Close())
	wantError(t, <-regrouped, param.ErrClosed)
	wantError(t, s.Update(ctx, member("a")), param.ErrClosed)
}

func later(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// steward returns a function that waits for a view, and then writes a plan.
func steward(t *testing.T, b *cluster.Board) func(when func(*cluster.View) bool, p plan.Plan) {
	s := join(t, b, "steward", longLease)
	return func(when func(*cluster.View) bool, p plan.Plan) {
		t.Helper()
		check(t, s.Put(limited(t), await(t, b, when), docs{cluster.PlanDoc: p}))
	}
}

func now(*cluster.View) bool { return true }

func regroupWaitsForItsOwnAnswer(t *testing.T, a, b *cluster.Board) {
	ctx, s, decide := limited(t), join(t, a, "a", longLease), steward(t, b)
	asked := func(n uint64) func(*cluster.View) bool { return func(v *cluster.View) bool { return v.Regroup == n } }
	var got plan.Plan
	regroup := func() (err error) { got, err = s.Regroup(ctx); return err }

	done := later(regroup)
	decide(asked(1), plan.Plan{Generation: 1, Phase: plan.Running})
	decide(now, plan.Plan{Generation: 3, Phase: plan.Fencing, Regrouped: 1}) // the answer is already over
	decide(asked(2), plan.Plan{Generation: 3, Phase: plan.Running, Regrouped: 2})
	if check(t, <-done); got.Generation != 3 || got.Phase != plan.Running {
		t.Fatalf("got %+v", got)
	}

	done = later(regroup)
	await(t, b, asked(3))
	check(t, count(ctx, b, join(t, b, "rival", longLease)))
	wantError(t, <-done, cluster.ErrStale, "another")

	done = later(regroup)
	decide(asked(5), plan.Plan{Generation: 4, Phase: plan.Starting, Failure: "no memory"})
	wantError(t, <-done, nil, "no memory")
}

func checkpointsAreAskedForOneByOne(t *testing.T, a, b *cluster.Board) {
	ctx, s, decide := limited(t), join(t, a, "a", longLease), steward(t, b)
	asked := func(id string) func(*cluster.View) bool { return func(v *cluster.View) bool { return v.Ask.ID == id } }
	var pins atomic.Int32
	var name string
	first := later(func() (err error) {
		name, err = s.Checkpoint(ctx, plan.Ask{ID: "first", Generation: 1}, func() { pins.Add(1) })
		return err
	})
	decide(now, plan.Plan{Generation: 1})
	decide(asked("first"), plan.Plan{Generation: 1, Attempt: &plan.Attempt{Ask: "first", Stage: plan.Cutting}})
	second := later(func() error {
		_, err := s.Checkpoint(ctx, plan.Ask{ID: "second", Generation: 1}, nil)
		return err
	})
	if join(t, a, "later", longLease); pins.Load() != 0 {
		t.Fatal("steps went on before the cut")
	}
	decide(now, plan.Plan{Generation: 1, Attempt: &plan.Attempt{Ask: "first", Stage: plan.Writing}})
	eventually(t, "the pin", func() bool { return pins.Load() == 1 })
	decide(asked("first"), plan.Plan{Generation: 1, Answer: plan.Answer{Ask: "first", Name: "whole"}})
	if check(t, <-first); name != "whole" || pins.Load() != 1 {
		t.Fatalf("got %q after %d pins", name, pins.Load())
	}
	decide(asked("second"), plan.Plan{Generation: 1, Answer: plan.Answer{Ask: "second", Failure: "disk full"}})
	wantError(t, <-second, nil, "disk full")
}

func checkpointLapsesWithItsGeneration(t *testing.T, a, b *cluster.Board) {
	s, decide := join(t, a, "a", longLease), steward(t, b)
	decide(now, plan.Plan{Generation: 1})
	pins := 0
	ask := func(ctx context.Context) error {
		_, err := s.Checkpoint(ctx, plan.Ask{Generation: 1}, func() { pins++ })
		return err
	}
	done := later(func() error { return ask(limited(t)) })
	decide(func(v *cluster.View) bool { return v.Ask.ID != "" }, plan.Plan{Generation: 2})
	wantError(t, <-done, param.ErrUnavailable, "generation 1")
	if wantError(t, ask(limited(t)), param.ErrUnavailable); pins != 2 {
		t.Fatalf("two failures let steps go on %d times", pins)
	}
}
