package pipeline

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gradmesh/gradmesh/internal/trace"
)

// A script is Work whose tasks call a function with their run's number.
type script struct {
	runs, begun int
	inSlot      [8]int
	do          func(run, task int) error
	ends        []error
}

func (s *script) Begin(slot int) bool {
	if s.begun == s.runs {
		return false
	}
	s.inSlot[slot], s.begun = s.begun, s.begun+1
	return true
}

func (s *script) Do(slot, task int) error { return s.do(s.inSlot[slot], task) }
func (s *script) End(_ int, err error)    { s.ends = append(s.ends, err) }
func (s *script) Describe(int) any        { return nil }

func randomTasks(r *rand.Rand, devices int) []Task {
	tasks := make([]Task, 1+r.IntN(30))
	for i := range tasks {
		tasks[i] = Task{Device: r.IntN(devices), Rank: r.IntN(10)}
		for range min(i, r.IntN(4)) {
			tasks[i].Needs = append(tasks[i].Needs, r.IntN(i))
		}
	}
	return tasks
}

func TestEachTaskRunsOnceAfterItsNeedsAndAloneOnItsDevice(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		devices, runs := 1+r.IntN(5), r.IntN(10)
		tasks, busy := randomTasks(r, devices), make([]atomic.Bool, devices)
		done := make([]int, runs*len(tasks))
		work := &script{runs: runs, do: func(run, task int) error {
			own := done[run*len(tasks):]
			if busy[tasks[task].Device].Swap(true) || slices.ContainsFunc(tasks[task].Needs, func(need int) bool { return own[need] == 0 }) {
				t.Errorf("seed %d: task %d of run %d started too soon", seed, task, run)
			}
			runtime.Gosched()
			own[task]++
			busy[tasks[task].Device].Store(false)
			return nil
		}}
		New(make([]*trace.Track, devices), 1+r.IntN(8)).Run(NewPlan(tasks), work)
		if len(work.ends) != runs || slices.ContainsFunc(done, func(n int) bool { return n != 1 }) {
			t.Errorf("seed %d: %d of %d runs ended, with tasks done %v times", seed, len(work.ends), runs, done)
		}
	}
}

func TestTheNextRunEntersAChainBeforeTheLastHasLeft(t *testing.T) {
	entered := make(chan struct{})
	chain := NewPlan([]Task{{Device: 0}, {Device: 1, Needs: []int{0}}})
	work := &script{runs: 2, do: func(run, task int) error {
		if run == 1 && task == 0 {
			close(entered)
		} else if run == 0 && task == 1 {
			<-entered
		}
		return nil
	}}
	if New(make([]*trace.Track, 2), 2).Run(chain, work); len(work.ends) != 2 {
		t.Errorf("%d runs ended", len(work.ends))
	}
}

func TestAFailureIsReportedOnceAndLeavesNothingBehind(t *testing.T) {
	broken := errors.New("broken")
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		const devices, runs = 3, 6
		tasks, p := randomTasks(r, devices), New(make([]*trace.Track, devices), 4)
		var started, running atomic.Int64
		healthy := r.Int64N(int64(runs * len(tasks)))
		work := &script{runs: runs, do: func(int, int) error {
			running.Add(1)
			defer running.Add(-1)
			if runtime.Gosched(); started.Add(1) > healthy {
				return broken // on every device, from now on
			}
			return nil
		}}
		p.Run(NewPlan(tasks), work)
		if slices.Index(work.ends, broken) != len(work.ends)-1 || len(work.ends) == 0 || running.Load() != 0 || started.Load() > healthy+devices {
			t.Errorf("seed %d: ends %v, and %d tasks started after the failure", seed, work.ends, started.Load()-healthy)
		}
		started.Store(0)
		work.begun, work.ends, healthy = 0, nil, 1<<30
		if p.Run(NewPlan(tasks), work); started.Load() != int64(runs*len(tasks)) {
			t.Errorf("seed %d: afterwards, %d of %d tasks ran", seed, started.Load(), runs*len(tasks))
		}
	}
}
