//go:build chaos && linux

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	checkpointEvery = 16
	lease           = 2 * time.Second
	stuckAfter      = 5 * time.Second
	hungAfter       = 90 * time.Second
)

// A run is one job on its own hosts. One goroutine drives it.
type run struct {
	*testing.T
	*lab
	journal
	random   *rand.Rand
	dir, url string
	board    *cluster.Board
	members  []*member
	// ctx ends when a process has failed.
	ctx  context.Context
	fail context.CancelCauseFunc
}

// A member is a process on its host.
type member struct {
	*process
	host     *host
	command  string
	spare    bool
	seated   bool         // it was seen on the board before the job ended
	departed bool         // it was killed or drained
	excuse   atomic.Int32 // the exit status that is as good as 0; -1 for a signal
}

func (m *member) isServer() bool { return m.command == "pserver" }

func (m *member) at(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == m.host.address
}

// id returns "" unless it has a seat.
func (m *member) id(v *cluster.View) string {
	for _, s := range v.Servers {
		if m.at(s.Address) {
			return s.ID
		}
	}
	for _, w := range v.Workers {
		if m.at(w.Address) {
			return w.ID
		}
	}
	return ""
}

func (m *member) holdsShards(v *cluster.View) bool {
	return slices.ContainsFunc(v.Plan.Servers, func(s plan.Server) bool { return m.at(s.Address) })
}

func (l *lab) newRun(t *testing.T, name string, seed uint64) *run {
	r := &run{T: t, lab: l, random: rand.New(rand.NewPCG(seed, 0)), dir: filepath.Join(scratch, name), url: l.etcd.URL(name)}
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	check(t, os.Mkdir(r.dir, 0o700))
	var err error
	r.board, err = cluster.Open(r.ctx, r.url, wire.Security{}, hungAfter)
	check(t, err)
	return r
}

// close ends whatever is left. The journal of a run that has failed is always kept.
func (r *run) close(name string, keep bool) {
	view, _ := json.Marshal(r.board.View())
	r.note("the board at the end: %s", view)
	for _, m := range r.members {
		m.stop()
		m.host.close()
	}
	r.board.Close()
	if r.Failed() || keep {
		path := filepath.Join(*logs, name+".log")
		check(r.T, errors.Join(os.MkdirAll(*logs, 0o755), os.WriteFile(path, []byte(r.String()), 0o644)))
		fmt.Println(name, "has left its log in", path) // at once, as other runs may go on for minutes
	}
	check(r.T, os.RemoveAll(r.dir))
}

func (r *run) note(format string, args ...any) { r.add("chaos", fmt.Sprintf(format, args...)) }

func (r *run) coin() bool { return r.random.IntN(2) == 0 }

// launch starts a member on a new host.
func (r *run) launch(name string, args ...string) *member {
	h, err := newHost(jobHosts)
	check(r.T, err)
	m := &member{host: h, command: name, spare: slices.Contains(args, "--spare")}
	args = append([]string{name, "--cluster", r.url, "--listen", h.address + ":0", "--lease", lease.String(), "--threads", "1"}, args...)
	check(r.T, h.within(func() (err error) {
		m.process, err = start(fmt.Sprint(name, len(r.members)), command(r.dir, args...), &r.journal, func(p *process) {
			if status := p.cmd.ProcessState.ExitCode(); status != 0 && status != int(m.excuse.Load()) {
				r.fail(fmt.Errorf("%s has ended by itself: %v", p.name, p.cmd.ProcessState))
			}
			if p.killStragglers() {
				r.fail(fmt.Errorf("%s has left a process behind", p.name))
			}
		})
		return err
	}))
	r.note("%s is on %s: %v", m.name, h.address, args)
	r.members = append(r.members, m)
	return m
}

// join reports whether the member has found a seat.
func (r *run) join(name string, args ...string) bool {
	m := r.launch(name, args...)
	return r.await(m.name+" to join", func(v *cluster.View) bool { return m.id(v) != "" })
}

// within reports whether the board came to fit in time, and before the job ended.
func (r *run) within(limit time.Duration, fits func(*cluster.View) bool) bool {
	ctx, cancel := context.WithTimeout(r.ctx, limit)
	defer cancel()
	v, err := r.board.Await(ctx, func(v *cluster.View) bool {
		for _, m := range r.members {
			m.seated = m.seated || v.Outcome == nil && m.id(v) != ""
		}
		return v.Outcome != nil || fits(v)
	})
	if check(r.T, context.Cause(r.ctx)); ctx.Err() == nil {
		check(r.T, err)
	}
	return err == nil && v.Outcome == nil
}

// await returns false if the job has ended first.
func (r *run) await(what string, fits func(*cluster.View) bool) bool {
	if r.within(hungAfter, fits) {
		return true
	}
	if !r.over() {
		r.Fatalf("the job hangs: it has waited %v for %s", hungAfter, what)
	}
	return false
}

func (r *run) over() bool { return r.board.View().Outcome != nil }

// progress waits for a checkpoint of a later step than any before.
func (r *run) progress() bool {
	step := r.board.View().Plan.Newest().Step
	return r.await("a new checkpoint", func(v *cluster.View) bool { return v.Plan.Newest().Step > step })
}

// reach returns once some server has taken a step, as nearly at that step as it can.
func (r *run) reach(step uint64) bool {
	for r.board.View().Plan.Newest().Step+checkpointEvery < step {
		if !r.progress() {
			return false
		}
	}
	for began := time.Now(); step > 0 && !r.over() && time.Since(began) < hungAfter; time.Sleep(4 * time.Millisecond) {
		p := &r.board.View().Plan
		if check(r.T, context.Cause(r.ctx)); p.Phase == plan.Running && r.stepOf(p.Servers[0].Address) >= step {
			break
		}
	}
	return !r.over()
}

// stepOf returns 0 for a server that does not answer.
func (r *run) stepOf(address string) uint64 {
	report, err := gradmesh.ReadStatus(r.ctx, address, gradmesh.Options{Token: token, Timeout: 500 * time.Millisecond})
	if err != nil {
		return 0
	}
	return report.Servers[0].Step
}

// finish waits for the job to end, and for every process to end with it.
func (r *run) finish() model {
	for r.progress() { // each has its own time limit
		continue
	}
	if failure := r.board.View().Outcome.Failure; failure != "" {
		r.Fatal("the job has failed: ", failure)
	}
	for _, m := range r.members {
		if !m.seated && !m.departed { // it cannot tell this job from the one before its own
			m.excuse.Store(-1)
			m.signal(syscall.SIGKILL)
		}
		r.awaitExit(m)
	}
	got := inspect(r.T, r.dir)
	if digest := r.board.View().Outcome.Digest; digest != got.Digest {
		r.Fatalf("the board has the digest %s, and the model %s", digest, got.Digest)
	}
	return got
}

func (r *run) awaitExit(m *member) {
	select {
	case <-m.ended:
	case <-r.ctx.Done():
	case <-time.After(hungAfter):
		r.Fatalf("%s has not ended after %v", m.name, hungAfter)
	}
	check(r.T, context.Cause(r.ctx))
}
