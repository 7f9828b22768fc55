//go:build chaos && linux

package chaos

import (
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
)

// These faults have to hit a moment that lasts milliseconds. Each holds the job
// there first, and afterwards looks for proof.

const (
	tries = 8
	// settle is time for what a stopped process had already sent to arrive.
	settle = 40 * time.Millisecond
)

var rewound = regexp.MustCompile(`msg=rewound `)

// tearStep drops what a worker sends to one server, until another is a step ahead, and kills the worker.
func (r *run) tearStep() bool {
	for range tries {
		behind, m := r.victim(aServer), r.victim(roles[r.random.IntN(2)])
		if behind == nil || m == nil {
			return false
		}
		heal := r.cut(route{m.host.address, behind.host.address})
		if !r.isTorn() {
			if heal(); !r.progress() {
				return false
			}
			continue
		}
		began := time.Now()
		r.kill(m)
		r.replace(m)
		// Until then, the dead worker's host would still deliver the push.
		generation := r.board.View().Plan.Generation
		r.within(stuckAfter+lease, func(v *cluster.View) bool { return v.Plan.Generation > generation || r.find(began, rewound) != nil })
		heal()
		r.progress()
		return r.find(began, rewound) != nil
	}
	return false
}

// isTorn reports whether the servers have come to rest at different steps.
func (r *run) isTorn() bool {
	var last []uint64
	for range 10 {
		var steps []uint64
		for _, s := range r.board.View().Plan.Servers {
			steps = append(steps, r.stepOf(s.Address))
		}
		if slices.Equal(steps, last) && slices.Min(steps) > 0 && slices.Max(steps) == slices.Min(steps)+1 {
			r.note("the servers are at steps %v", steps)
			return true
		}
		last = steps
		time.Sleep(settle)
	}
	return false
}

// killDuringCheckpoint stops a server that has yet to write its part of one.
func (r *run) killDuringCheckpoint() bool {
	stage := plan.Holding + plan.Stage(r.random.IntN(3))
	for range tries {
		brake, m := r.victim(aServer), r.anyVictim()
		var number uint64
		if brake == nil || m == nil || !r.await("a checkpoint to start", func(v *cluster.View) bool {
			if a := v.Plan.Attempt; a != nil && a.Stage >= stage && a.Stage <= plan.Writing {
				number = a.Number
			}
			return number != 0
		}) {
			return false
		}
		unfinished := func() bool {
			v := r.board.View()
			i := slices.IndexFunc(v.Servers, func(s plan.Member) bool { return brake.at(s.Address) })
			if i < 0 || v.Plan.Attempt == nil || v.Plan.Attempt.Number != number || v.Plan.Place(v.Servers[i].ID) < 0 {
				return false
			}
			done := v.Servers[i].Report.Progress
			return done.Attempt != number || done.Stage < plan.Writing
		}
		brake.signal(syscall.SIGSTOP)
		if time.Sleep(settle); !unfinished() {
			brake.signal(syscall.SIGCONT)
			stage = max(plan.Holding, stage-1)
			continue
		}
		r.note("attempt %d is at stage %d", number, r.board.View().Plan.Attempt.Stage)
		hit := r.kill(m) && r.board.View().Plan.Newest().Number < number
		brake.signal(syscall.SIGCONT)
		r.replace(m)
		return hit
	}
	return false
}

// killDuringRecovery stops a server that the recovery from a first death needs:
// to be fenced after the leader's, or to restore after a server's.
func (r *run) killDuringRecovery() bool {
	r.progress()      // so that whoever has just joined is at work
	r.victim(aWorker) // to take the lead
	brakes := []*member{r.victim(aServer)}
	phase, first := plan.Fencing, r.victim(theLeader)
	if r.coin() {
		idle := func(m *member) bool { return m.spare && !m.holdsShards(r.board.View()) }
		if !slices.ContainsFunc(r.present(true), idle) {
			r.join("pserver", "--spare")
		}
		phase, first = plan.Starting, brakes[0]
		brakes = slices.DeleteFunc(r.present(true), func(m *member) bool { return !idle(m) })
	}
	if first == nil || slices.Contains(brakes, nil) {
		return false
	}
	for _, m := range brakes {
		m.signal(syscall.SIGSTOP)
		defer m.signal(syscall.SIGCONT)
	}
	r.kill(first)
	r.evict(first)
	defer r.replace(first)
	held := func(v *cluster.View) bool {
		return v.Plan.Phase == phase && slices.ContainsFunc(brakes, func(m *member) bool { return m.id(v) != "" && m.holdsShards(v) })
	}
	if !r.within(lease, held) {
		return false
	}
	generation := r.board.View().Plan.Generation
	r.note("generation %d is %s", generation, phase)
	others := slices.Concat(r.present(true), r.present(false))
	second := others[r.random.IntN(len(others))]
	defer r.replace(second)
	hit, p := r.kill(second), &r.board.View().Plan
	return hit && p.Generation == generation && p.Phase != plan.Running
}

// wakeReplacedServer continues a server once the job has gone on without it, and sees it join anew.
func (r *run) wakeReplacedServer() bool {
	m := r.victim(aServer)
	if m == nil {
		return false
	}
	old := m.id(r.board.View())
	m.signal(syscall.SIGSTOP)
	replaced := r.await("the paused server to be replaced", func(v *cluster.View) bool { return isRunning(v) && !m.holdsShards(v) })
	if replaced && r.coin() {
		replaced = r.progress()
	}
	m.signal(syscall.SIGCONT)
	return replaced && r.await("the woken server to join again", func(v *cluster.View) bool { return m.id(v) != "" && m.id(v) != old })
}
