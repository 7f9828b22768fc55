package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
)

// A steward writes the plan. It knows nothing that the next could not find out again.
type steward struct {
	*term
	members        map[string]bool
	joined, failed time.Time // when a server last did, and an attempt
	work           errand[chore]
	stored         *listing
	commit         *plan.Commit
	err            error
}

// A chore is listing the vault after a generation, or committing an attempt.
type chore struct {
	list                bool
	generation, attempt uint64
}

type listing struct {
	generation, attempts uint64
	whole                []plan.Checkpoint
}

// steer writes the plan once the server is the oldest, and returns why it has stopped.
func (t *term) steer(ctx context.Context) error {
	_, err := t.Board.Await(ctx, t.isSteward)
	if err != nil {
		return err
	}
	if !t.isLone() {
		t.log.Info("is the steward")
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	changed := make(chan struct{}, 1)
	t.tasks.Go(func() { t.watch(ctx, changed, fail) })
	s := &steward{term: t, members: map[string]bool{}}
	for s.err == nil {
		v := t.Board.View()
		if err := t.ending(v); err != nil {
			return err
		}
		var later <-chan time.Time
		if wait := s.turn(ctx, v); wait > 0 {
			later = time.After(wait)
		}
		select {
		case <-changed:
		case <-later:
		case finish := <-s.work.results():
			finish()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return s.err
}

func (t *term) isSteward(v *cluster.View) bool { return len(v.Servers) > 0 && v.Servers[0].ID == t.id }

// turn writes the next plan, if there is one. Unless it returns 0, it needs another turn after so long.
func (s *steward) turn(ctx context.Context, v *cluster.View) time.Duration {
	s.noteJoins(v)
	untilJoined := time.Until(s.joined.Add(s.Pace.Calm))
	untilCalm := max(untilJoined, time.Until(s.failed.Add(s.Pace.Again)))
	w := plan.World{Settings: *v.Settings, Plan: v.Plan, Members: v.Servers, Regroup: v.Regroup, Ask: v.Ask, Calm: untilCalm <= 0, Commit: s.commit}
	if !s.prepare(ctx, v, &w) {
		return 0
	}
	if w.Plan.Phase == plan.Fencing && isIdle(v) && untilJoined > 0 {
		return untilJoined // servers that start together share the first restore
	}
	next := plan.Decide(&w)
	if reflect.DeepEqual(next, v.Plan) {
		return untilCalm
	}
	switch err := s.seat.Put(ctx, v, map[cluster.Doc]any{cluster.PlanDoc: next}); {
	case err == nil:
		s.decided(v, &next)
	case !errors.Is(err, cluster.ErrStale) && ctx.Err() == nil:
		s.log.Warn("cannot write the plan", "error", err)
		return s.Pace.Again
	}
	return 0
}

func (s *steward) noteJoins(v *cluster.View) {
	members := map[string]bool{}
	for _, m := range v.Servers {
		if members[m.ID] = true; !s.members[m.ID] && !s.isLone() && v.Plan.Place(m.ID) < 0 {
			s.joined = time.Now()
		}
	}
	s.members = members
}

// prepare sends off the work on the vault that a world needs, and reports whether it can be decided meanwhile.
func (s *steward) prepare(ctx context.Context, v *cluster.View, w *plan.World) bool {
	var c chore
	p, a := &v.Plan, v.Plan.Attempt
	switch {
	case w.IsBlank() && s.stored != nil && s.stored.generation == p.Generation:
		w.Stored, w.StoredAttempts = s.stored.whole, s.stored.attempts
	case w.IsBlank():
		c = chore{list: true, generation: p.Generation}
	case a != nil && a.Stage == plan.Committing && (s.commit == nil || s.commit.Attempt != a.Number) && (a.Stay() || a.Ask == v.Ask.ID):
		c = chore{attempt: a.Number}
	}
	switch {
	case c == s.work.purpose:
	case c.list:
		s.work.start(ctx, &s.tasks, c, s.list(p.Generation))
	case c.attempt != 0:
		s.work.start(ctx, &s.tasks, c, s.conclude(v))
	default:
		s.work.cancel()
	}
	return !c.list
}

func (s *steward) list(generation uint64) func(context.Context) func(bool) {
	return func(ctx context.Context) func(bool) {
		l := &listing{generation: generation}
		err := s.persist(ctx, "list the checkpoints", func() (err error) {
			l.whole, l.attempts, err = checkpoint.List(ctx, s.vault)
			return err
		})
		return func(wanted bool) {
			if wanted {
				s.stored, s.err = l, err
			}
		}
	}
}

func (s *steward) conclude(v *cluster.View) func(context.Context) func(bool) {
	return func(ctx context.Context) func(bool) {
		commit := &plan.Commit{Attempt: v.Plan.Attempt.Number}
		if err := s.writeManifest(ctx, v); err != nil {
			commit.Failure = err.Error()
		}
		return func(wanted bool) {
			if wanted {
				s.commit = commit
			}
		}
	}
}

func (s *steward) writeManifest(ctx context.Context, v *cluster.View) error {
	p, a := &v.Plan, v.Plan.Attempt
	header, parts, unchanged := checkpoint.Header{Job: v.Settings.Job}, make([]json.RawMessage, len(p.Servers)), true
	for i, server := range p.Servers {
		var w written
		at := slices.IndexFunc(v.Servers, func(m plan.Member) bool { return m.ID == server.ID && m.Report.Progress.Attempt == a.Number })
		if at < 0 || json.Unmarshal(v.Servers[at].Report.Progress.Written, &w) != nil {
			return fmt.Errorf("server %s has not written its part", server.Address)
		}
		parts[i], unchanged, header.Initialised = w.Part, unchanged && w.Unchanged, header.Initialised || w.Initialised
	}
	if !a.Stay() {
		header.Meta = v.Ask.Meta
	} else if before := p.Newest().Name; unchanged && before != "" {
		// What a client said of the last checkpoint is true of this one, unless that cannot be read any more.
		if m, err := checkpoint.Read(ctx, s.vault, before); err == nil {
			header.Meta = m.Meta
		}
	}
	if string(header.Meta) == "null" {
		header.Meta = nil
	}
	_, err := checkpoint.Commit(ctx, s.vault, a.Name(), header, parts)
	return err
}

// decided acts on a plan that has just been written.
func (s *steward) decided(v *cluster.View, next *plan.Plan) {
	old, a := &v.Plan, v.Plan.Attempt
	if next.Phase == plan.Fencing && old.Phase != plan.Fencing {
		for _, server := range old.Servers {
			if !s.members[server.ID] {
				s.log.Warn("lost a server", "address", server.Address, "generation", old.Generation)
			}
		}
	}
	if next.Losses > old.Losses && next.Phase == plan.Starting && !v.Settings.Driven {
		s.log.Warn("going back to a checkpoint", "generation", next.Generation, "step", next.Step)
	}
	switch {
	case a == nil || next.Attempt != nil:
	case next.Newest().Number == a.Number:
		s.log.Info("wrote a checkpoint", "name", a.Name())
		s.tidy(func(ctx context.Context) error { return checkpoint.Prune(ctx, s.vault, next.Checkpoints) })
	default:
		why := next.Answer.Failure
		if s.failed = time.Now(); a.Stay() {
			why = next.MoveFailure
		}
		// No steward has seen it Committing, so it will never have a manifest. It may be what fills the disk.
		if s.log.Warn("dropped a checkpoint", "attempt", a.Number, "why", why); a.Stage == plan.Writing {
			s.tidy(func(ctx context.Context) error { return s.removeParts(ctx, a.Name()) })
		}
	}
}

// tidy removes files in the background, which Close waits for. What it misses goes after the next checkpoint.
func (s *steward) tidy(remove func(context.Context) error) {
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), s.Pace.Vault)
		defer cancel()
		if err := remove(ctx); err != nil {
			s.log.Warn("cannot remove an old checkpoint", "error", err)
		}
	})
}

func (s *steward) removeParts(ctx context.Context, name string) error {
	files, err := s.vault.List(ctx, name+"/")
	for _, file := range files {
		err = errors.Join(err, s.vault.Remove(ctx, file))
	}
	return err
}
