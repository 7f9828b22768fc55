package simulation

import (
	"flag"
	"testing"
)

var schedules = flag.Uint64("schedules", 3000, "how many seeds to play")

func TestEveryScheduleEndsWithTheReferenceDigest(t *testing.T) {
	fired := map[string]int{}
	for seed := range *schedules {
		if err := play(seed, none, fired); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	t.Log(fired)
	wanted := []string{"rewind", "full disk", "damaged checkpoint", "death in a checkpoint", "death in a recovery", "drain: server", "drain: steward"}
	for _, kind := range []string{"kill", "pause", "pause past the lease", "partition", "join"} {
		for _, role := range []string{"worker", "leader", "server", "steward"} {
			wanted = append(wanted, kind+": "+role)
		}
	}
	for _, fault := range wanted {
		if fired[fault] == 0 {
			t.Errorf("no schedule had %q", fault)
		}
	}
}

// A breach is a rule of recovery, broken on purpose.
type breach string

const (
	none            breach = ""
	pullsDoNotWait  breach = "a pull does not wait for its step"
	pullOnlyNeeded  breach = "a worker pushes before every unit has answered"
	duplicatesCount breach = "a repeated partial is added again"
	noFence         breach = "a server takes pushes of an old generation"
	noRewind        breach = "workers restart where some units are not"
	restoreOnlyLost breach = "a survivor keeps its shards through a rollback"
	anyStepWillDo   breach = "a checkpoint is not of the step that the leader named"
	undoOnlyValues  breach = "the undo log leaves out bookkeeping"
	pinOnlyValues   breach = "a pin leaves out bookkeeping"
	leaveEarly      breach = "workers leave before the model is written"
	refusalIgnored  breach = "a refused push does not fail the job"
)

func TestBreakingARuleIsFoundOut(t *testing.T) {
	for _, broken := range []breach{
		pullsDoNotWait, pullOnlyNeeded, duplicatesCount, noFence, noRewind, restoreOnlyLost,
		anyStepWillDo, undoOnlyValues, pinOnlyValues, leaveEarly, refusalIgnored,
	} {
		t.Run(string(broken), func(t *testing.T) {
			for seed := range *schedules {
				if err := play(seed, broken, map[string]int{}); err != nil {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Errorf("%d schedules passed", *schedules)
		})
	}
}
