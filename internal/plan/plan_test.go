package plan

import (
	"reflect"
	"strings"
	"testing"
)

// Package simulation plays a trainer's job. These are the stories of other jobs.

func member(id string) Member { return Member{Server: Server{id, id + ":1"}} }

// settle lets the steward decide and the servers obey until nothing changes. do may alter a server's report.
func settle(w *World, do func(Duty, *Member)) {
	for changed := true; changed; {
		if a := w.Plan.Attempt; a != nil && a.Stage == Committing {
			w.Commit = &Commit{Attempt: a.Number}
		}
		p := Decide(w)
		changed, w.Plan = !reflect.DeepEqual(p, w.Plan), p
		for i := range w.Members {
			m := &w.Members[i]
			duty, r := p.Duty(m.ID, &m.Report), &m.Report
			switch duty {
			case Rest:
				continue
			case Discard:
				*r = Report{}
			case Fence:
				*r = Report{Generation: p.Generation, Phase: Fencing, Restores: r.Restores, Since: p.Newest().Name, Clean: r.Progress.Stage == Writing}
			case Restore, Resume:
				*r = Report{Generation: p.Generation, Phase: Starting, Restores: p.Restores}
			case Hold, Cut, Write:
				r.Progress.Attempt, r.Progress.Stage = p.Attempt.Number, r.Progress.Stage+1
			case Release:
				r.Progress = Progress{}
			}
			if changed = true; do != nil {
				do(duty, m)
			}
		}
	}
}

func wantRunning(t *testing.T, w *World, servers string, losses uint64) {
	t.Helper()
	if p := &w.Plan; p.Phase != Running || !strings.HasPrefix(p.Target(), servers+"#") || p.Losses != losses || p.Unsettled {
		t.Fatalf("the plan is %+v; want it running on %s after %d losses", *p, servers, losses)
	}
}

func TestJoiningAndDrainingLoseNothing(t *testing.T) {
	w := &World{Members: []Member{member("a")}, Calm: true}
	settle(w, nil)
	w.Members = append(w.Members, member("b"))
	settle(w, nil)
	wantRunning(t, w, "a:1,b:1", 0)
	w.Members[0].Draining = true
	settle(w, nil)
	wantRunning(t, w, "b:1", 0)
	if p := &w.Plan; p.From == "" || p.From != p.Newest().Name || len(p.Checkpoints) != 1 {
		t.Errorf("it starts from %q, and keeps %v", p.From, p.Checkpoints)
	}
}

func TestShardsStayIfAnythingChangedAfterTheCut(t *testing.T) {
	w := &World{Members: []Member{member("a")}, Calm: true}
	settle(w, nil)
	w.Members = append(w.Members, member("b"))
	settle(w, func(duty Duty, m *Member) {
		if duty == Fence {
			m.Report.Clean, w.Calm = false, false
		}
	})
	if p := &w.Plan; p.Phase != Running || len(p.Servers) != 1 || p.Restores != 1 || !p.Unsettled {
		t.Errorf("the plan is %+v", *p)
	}
}

func TestASpareOnlyTakesAnothersPlace(t *testing.T) {
	w := &World{Members: []Member{member("a"), member("spare"), member("b")}, Calm: true}
	w.Members[1].Spare = true
	settle(w, nil)
	wantRunning(t, w, "a:1,b:1", 0)
	w.Members = w.Members[1:]
	settle(w, nil)
	wantRunning(t, w, "b:1,spare:1", 1)
}

func TestDamageAtTheStartIsTheUsersToDecide(t *testing.T) {
	w := &World{Members: []Member{member("a")}, Stored: []Checkpoint{{"old", 1, 10}, {"new", 2, 20}}}
	damage := func(duty Duty, m *Member) {
		if duty == Restore && w.Plan.From == "new" {
			m.Report.Restores, m.Report.Failure, m.Report.Damaged = 0, "a flipped byte", true
		}
	}
	settle(w, damage)
	if text := w.Plan.Failure; !strings.Contains(text, "a flipped byte") || !strings.Contains(text, "--resume-from old") {
		t.Fatalf("the failure is %q", text)
	}
	w.Members, w.Settings.From = []Member{member("b")}, "old"
	settle(w, damage)
	if wantRunning(t, w, "b:1", 1); w.Plan.Step != 10 {
		t.Errorf("it starts at step %d", w.Plan.Step)
	}
}

func TestACutCompletesPushesAndSteps(t *testing.T) {
	reports := []*Report{
		{Progress: Progress{Marks: Marks{"w": {"x": 7, "y": 2}, "t": {"x": 7, "y": 2}, "rare": {"x": 1}}}},
		{Progress: Progress{Marks: Marks{"w": {"x": 8, "y": 2}, "t": {"x": 6}, "half made": {}}}},
	}
	for fit, want := range map[Fit]Marks{
		WholeSteps:  {"w": {"x": 8, "y": 2}, "t": {"x": 8, "y": 2}, "rare": {"x": 1}},
		WholePushes: {"w": {"x": 8, "y": 2}, "t": {"x": 7, "y": 2}, "rare": {"x": 1}},
		AsItIs:      {"w": {}, "t": {}, "rare": {}},
	} {
		if got := cut(reports, fit); !reflect.DeepEqual(got, want) {
			t.Errorf("fit %d: got %v, want %v", fit, got, want)
		}
	}
}
