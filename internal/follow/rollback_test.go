package follow_test

import (
	"errors"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

var one = []int64{1}

func TestARollbackIsHeardOnceByThoseItConcerns(t *testing.T) {
	eachJob(t, func(t *testing.T, j *job) {
		pusher, reader := j.open(gradmesh.Options{Lanes: 2}), j.open(gradmesh.Options{})
		n, read := counter(pusher, "n"), counter(reader, "n")
		check(t, errors.Join(n.Push(ctx, one), pusher.Checkpoint(ctx, []byte(`{"epoch": 4}`)), n.Push(ctx, one)))
		check(t, n.PushPartial(ctx, gradmesh.Partial{Step: 2, Lanes: 1}, []int64{100}, nil))
		j.lose()
		want(t, "what the reader sees", value(t, read), 1)

		// However many calls are started, none gets through until the program has heard.
		first := n.StartPull(ctx, make([]int64, 1))
		<-first.Done()
		for range 3 {
			<-n.StartPush(ctx, one).Done()
		}
		wantRollback(t, first.Wait(), 1, `{"epoch":4}`)
		check(t, pusher.Flush(ctx))
		want(t, "the step", n.Step(), 1)
		for _, lane := range []int{1, 0} {
			check(t, n.PushPartial(ctx, gradmesh.Partial{Step: 1, FirstLane: lane, Lanes: 1}, []int64{10}, nil))
		}
		want(t, "the count", value(t, n), 21)
		for _, c := range []*gradmesh.Client{pusher, reader, j.open(gradmesh.Options{})} {
			if step, meta, ok := c.Restored(); step != 1 || string(meta) != `{"epoch":4}` || !ok {
				t.Errorf("restored %d, %s, %v", step, meta, ok)
			}
		}
	})
}

func TestEveryKindOfCallHandsOverARollback(t *testing.T) {
	t.Parallel()
	j, dir := newLone(t), t.TempDir()
	c := j.open(gradmesh.Options{})
	n := counter(c, "n")
	check(t, c.Checkpoint(ctx, nil))
	second := func(_ any, err error) error { return err }
	for name, call := range map[string]func() error{
		"find": func() error { return second(c.Find(ctx, "n")) }, "declare": func() error { return second(c.Table(ctx, "t", gradmesh.TableSpec{})) },
		"save": func() error { return second(c.Save(ctx, dir, nil)) }, "load": func() error { return second(c.Load(ctx, dir)) },
		"digest": func() error { return second(c.Digest(ctx)) }, "checkpoint": func() error { return c.Checkpoint(ctx, nil) },
		"begin init": func() error { return second(c.BeginInit(ctx)) }, "exchange": func() error { return c.Exchange(ctx) },
		"flush": func() error { return c.Flush(ctx) }, "leave": func() error { return c.Leave(ctx) }, "wait for all": func() error { return c.WaitForAll(ctx) },
		"then": func() error {
			heard := make(chan error)
			n.StartSet(ctx, one).Then(func(err error) { heard <- err })
			return <-heard
		},
	} {
		t.Log(name)
		check(t, n.Push(ctx, one))
		j.lose()
		<-n.StartPull(ctx, make([]int64, 1)).Done()
		wantRollback(t, call(), 0, "")
		want(t, "the count", value(t, n), 0)
	}
	j.lose()
	<-n.StartPull(ctx, make([]int64, 1)).Done()
	wantRollback(t, c.Close(), 0, "")
}

func TestParametersThatACheckpointLacksCanBeDeclaredAgain(t *testing.T) {
	eachJob(t, func(t *testing.T, j *job) {
		c, reader, saved := j.open(gradmesh.Options{}), j.open(gradmesh.Options{}), t.TempDir()
		elsewhere := open(t, "", gradmesh.Options{})
		check(t, counter(elsewhere, "loaded").Push(ctx, one))
		must(elsewhere.Save(ctx, saved, nil))
		n, changed, loaded := counter(c, "n"), counter(c, "changed"), counter(c, "loaded")
		read := must(gradmesh.FindTensor[int64](ctx, reader, "n"))
		j.lose()
		wantRollback(t, n.Pull(ctx, make([]int64, 1)), 0, "")
		wantError(t, n.Push(ctx, one), gradmesh.ErrNotFound, "declare it again")
		wantError(t, read.Pull(ctx, make([]int64, 1)), gradmesh.ErrNotFound, "declare it again")
		want(t, "the step", n.Step(), 0)

		counter(c, "n")
		check(t, n.Push(ctx, one))
		want(t, "what the reader sees", value(t, read), 1)

		table := must(c.Table(ctx, "changed", gradmesh.TableSpec{Dim: 1, Optimizer: add}))
		check(t, table.Push(ctx, []gradmesh.ID{1}, []float32{1}))
		wantError(t, changed.Push(ctx, one), gradmesh.ErrNotFound, "declare it again")

		must(c.Load(ctx, saved))
		must(c.Find(ctx, "loaded"))
		want(t, "the step of the loaded one", loaded.Step(), 1)
	})
}

func TestAGroupGoesBackTogether(t *testing.T) {
	eachJob(t, func(t *testing.T, j *job) {
		chosen, gone, idle := j.open(gradmesh.Options{Workers: 3}), j.open(gradmesh.Options{Workers: 3, Rank: 1}), j.open(gradmesh.Options{Workers: 3, Rank: 2})
		want(t, "chosen", must(chosen.BeginInit(ctx)), true)
		check(t, gone.Leave(ctx))
		j.lose()
		workers := []*gradmesh.Client{chosen, gone, idle}
		for _, c := range workers {
			wantRollback(t, untilError(func() error { return c.Flush(ctx) }), 0, "")
		}
		want(t, "chosen", must(chosen.BeginInit(ctx)), true)
		n := counter(chosen, "n")
		check(t, chosen.FinishInit(ctx))
		together(t, 3, func(rank int) error { return counter(workers[rank], "n").Push(ctx, one) })()
		want(t, "the count", value(t, n), 3)
	})
}

func TestNobodyReplaysWithoutAWorkerThatGivesUp(t *testing.T) {
	t.Parallel()
	j := newLone(t)
	stays, goes := j.open(gradmesh.Options{Workers: 2}), j.open(gradmesh.Options{Workers: 2, Rank: 1})
	j.lose()
	for _, c := range []*gradmesh.Client{stays, goes} {
		wantRollback(t, untilError(func() error { return c.Flush(ctx) }), 0, "")
	}
	check(t, goes.Close())
	wantError(t, counter(stays, "n").Push(ctx, one), gradmesh.ErrUnavailable, "worker 1")
}

func TestARollbackDropsWhatHasAccrued(t *testing.T) {
	t.Parallel()
	j := newLone(t)
	c, sgd := j.open(gradmesh.Options{ExchangeEvery: gradmesh.OnRequest}), optim.New(optim.SGD, 1)
	w := must(c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{1}, Optimizer: sgd}))
	table := must(c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: sgd}))
	push := func(x float32) {
		check(t, errors.Join(w.Push(ctx, []float32{-x}), table.Push(ctx, []gradmesh.ID{7}, []float32{-x})))
	}
	push(1)
	check(t, errors.Join(c.Exchange(ctx), c.Checkpoint(ctx, nil)))
	push(10)
	check(t, c.Exchange(ctx))
	push(100)
	j.lose()
	row := make([]float32, 1)
	wantRollback(t, untilError(func() error { return w.Pull(ctx, row) }), 1, "")
	want(t, "the copy", value(t, w), 1)
	push(1000)
	check(t, errors.Join(c.Exchange(ctx), table.Pull(ctx, row, []gradmesh.ID{7})))
	want(t, "the values", [2]float32{value(t, w), row[0]}, [2]float32{1001, 1001})
}
