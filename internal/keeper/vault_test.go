package keeper

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/internal/vault/vaulttest"
)

// folders returns the checkpoints of which the vault has any file.
func (j *job) folders() (names []string) {
	for _, file := range must(j.vault.List(j.ctx, "")) {
		if name, _, ok := strings.Cut(file, "/"); ok {
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

// damage flips a bit in one of a checkpoint's parts, and names that.
func (j *job) damage(name string) string {
	files := must(j.vault.List(j.ctx, name+"/"))
	file := files[slices.IndexFunc(files, func(f string) bool { return strings.HasSuffix(f, ".safetensors") })]
	contents := must(vault.ReadFile(j.ctx, j.vault, file))
	contents[len(contents)-1] ^= 1
	check(j.t, vault.WriteFile(j.ctx, j.vault, file, contents))
	return strings.TrimPrefix(file, name+"/")
}

// withTwoCheckpoints leaves a job that has them at steps 1 and 2.
func (j *job) withTwoCheckpoints(servers []*server) (first, second string) {
	p := j.runningOn(servers...)
	m := j.model(p)
	check(j.t, m.steps(0, 1))
	first = must(j.checkpoint(p, ""))
	check(j.t, m.steps(1, 2))
	return first, must(j.checkpoint(p, `{"at":2}`))
}

func TestAFullDiskCostsOnlyTheCheckpoint(t *testing.T) {
	j := newJob(t)
	servers := j.start(2)
	first, second := j.withTwoCheckpoints(servers)
	p := j.board.View().Plan
	m := j.model(p)
	check(t, m.steps(2, 3))

	var files atomic.Int64
	j.vault.set(func(string) error {
		if files.Add(1) > 40 {
			return syscall.ENOSPC
		}
		return nil
	})
	_, err := j.checkpoint(p, "")
	wantError(t, err, "no space")
	check(t, m.steps(3, 4))
	j.until("only whole checkpoints are left", func() bool { return slices.Equal(j.folders(), []string{first, second}) })

	t.Log("and a drain waits for room")
	drained := make(chan error)
	go func() { drained <- servers[0].Drain(j.ctx) }()
	j.await(func(p *plan.Plan) bool { return strings.Contains(p.MoveFailure, "no space") })
	check(t, m.steps(4, 5))
	j.vault.set(nil)
	check(t, <-drained)
	p = j.runningOn(servers[1])
	j.wantDigest(j.model(p), 5)
	j.until("the oldest is gone", func() bool { return slices.Equal(j.folders(), []string{second, p.Newest().Name}) })
}

func TestARestoreOutlastsAPassingFault(t *testing.T) {
	j := newJob(t)
	servers := j.start(2)
	j.withTwoCheckpoints(servers)
	var tries atomic.Int64
	j.vault.set(func(string) error {
		if tries.Add(1) <= 2 {
			return syscall.EIO
		}
		return nil
	})
	servers[0].kill()
	p := j.runningOn(servers[1])
	if j.wantDigest(j.model(p), 2); p.Losses != 1 {
		t.Errorf("%+v", p)
	}
}

func TestAVaultThatStaysAwayFailsTheJob(t *testing.T) {
	j := newJob(t)
	j.pace.Vault = 50 * time.Millisecond
	servers := j.start(2)
	j.withTwoCheckpoints(servers)
	j.vault.set(func(string) error { return syscall.EIO })
	servers[0].kill()
	wantError(t, servers[1].Wait(), "input/output error")
}

func TestARunningJobGoesBackPastADamagedCheckpoint(t *testing.T) {
	j := newJob(t)
	servers := j.start(2)
	_, second := j.withTwoCheckpoints(servers)
	j.damage(second)
	servers[1].kill()
	j.wantDigest(j.model(j.runningOn(servers[0])), 1)
}

func TestAJobThatStartsIsOfferedTheCheckpointBeforeADamagedOne(t *testing.T) {
	j := newJob(t)
	servers := j.start(1)
	first, second := j.withTwoCheckpoints(servers)
	servers[0].kill()
	file := j.damage(second)

	j = j.onNewBoard()
	wantError(t, j.start(1)[0].Wait(), file, "--resume-from "+first)
	j.settings.From = "nonsense"
	_, err := j.try(Options{})
	wantError(t, err, "nonsense", first, second)
	j.settings.From = first
	j.wantDigest(j.model(j.runningOn(j.start(2)...)), 1)

	j.settings.From = second
	_, err = j.try(Options{})
	wantError(t, err, "for a job that starts")
}

func TestAWholeClusterStopsAndStartsAgain(t *testing.T) {
	j := newJob(t)
	servers := j.start(2)
	j.withTwoCheckpoints(servers)
	for _, again := range []*job{j, j.onNewBoard()} {
		for _, s := range servers {
			s.drain()
		}
		for _, s := range servers {
			check(t, s.Wait())
			s.kill()
		}
		servers = again.start(3)
		p := again.runningOn(servers...)
		j.wantDigest(again.model(p), 2)
		if m := must(checkpoint.Read(j.ctx, j.vault, p.From)); string(m.Meta) != `{"at":2}` || p.Losses != 0 {
			t.Errorf("the meta is %s in %+v", m.Meta, p)
		}
	}
}

func TestAServerThatDoesNotFitItsJobIsRefused(t *testing.T) {
	j := newJob(t)
	j.runningOn(j.start(1)...)
	_, err := j.try(Options{Settings: plan.Settings{Vault: "test://other"}})
	wantError(t, err, "test://vault", "test://other")
	_, err = j.try(Options{OpenVault: func(context.Context, string) (vault.Vault, error) { return vaulttest.InMemory(), nil }})
	wantError(t, err, "must share")
	if _, err = j.onNewBoard().try(Options{Job: "other"}); !errors.Is(err, gradmesh.ErrConflict) {
		t.Errorf("a second job on the vault: got %v", err)
	}
	if n := len(j.board.View().Servers); n != 1 {
		t.Errorf("%d servers are on the board", n)
	}
}

func TestCheckpointsComeByThemselvesOnceSomethingHasChanged(t *testing.T) {
	for name, s := range map[string]plan.Settings{"time": {Every: time.Nanosecond}, "steps": {EverySteps: 2}} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.pace.Stuck = 50 * time.Millisecond
			settings := j.settings
			settings.Every, settings.EverySteps, j.settings = s.Every, s.EverySteps, plan.Settings{}
			servers := append(j.start(3), must(j.try(Options{Settings: settings})))
			m := j.model(j.runningOn(servers...))
			for step := uint64(2); step <= 4; step += 2 {
				// Only one server sees these.
				check(t, m.push(1, ones), m.push(1, ones))
				j.await(func(p *plan.Plan) bool { return p.Newest().Step == step && p.Attempt == nil })
			}
			last := j.board.View().Ask.ID
			ctx, cancel := context.WithTimeout(j.ctx, 3*scheduleInterval)
			defer cancel()
			if _, err := j.board.Await(ctx, func(v *cluster.View) bool { return v.Ask.ID != last }); err == nil {
				t.Error("another is asked for, though nothing has changed")
			}
		})
	}
}
