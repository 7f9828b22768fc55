package step

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAStepWaitsForAllButThoseWhoLeft(t *testing.T) {
	c := NewClocks(3)
	c.Tick(2)
	c.Tick(0)
	if got := c.FirstMissing(0); got != 1 {
		t.Fatalf("the step waits for worker %d, want 1", got)
	}
	if got := c.Settled(2, 8); got != (Lanes{5, 8}) {
		t.Fatalf("lanes %v are settled, want worker 2's", got)
	}
	c.Leave(1)
	if got := c.Settled(2, 8); c.FirstMissing(0) != 3 || got != (Lanes{0, 8}) {
		t.Fatalf("only lanes %v are settled, though worker 1 has left", got)
	}
}

func TestAWorkerThatMissedAFailedStepIsLateOnce(t *testing.T) {
	c := NewClocks(2)
	c.Tick(0)
	c.Advance()
	if c.Late(0) || !c.Late(1) {
		t.Fatal("worker 1 alone should be late")
	}
	if c.Tick(1); c.Late(1) || !c.Missing(1) {
		t.Fatal("the late push should not count for the open step")
	}
}

func TestLeadIsOverTheSlowestThatStays(t *testing.T) {
	c := NewClocks(3)
	for _, rank := range []int{0, 0, 0, 1} {
		c.Tick(rank)
	}
	before := c.Lead(0, c.Slowest())
	c.Leave(2)
	if after := c.Lead(0, c.Slowest()); before != 3 || after != 2 || c.Lead(2, c.Slowest()) != 0 {
		t.Fatalf("the lead is %d and then %d, want 3 and 2", before, after)
	}
}

// sumOf writes out the fixed tree over the lanes that are present.
func sumOf(present map[int]bool, first, n int) string {
	if n == 1 {
		if present[first] {
			return fmt.Sprint(first)
		}
		return ""
	}
	a, b := sumOf(present, first, n/2), sumOf(present, first+n/2, n/2)
	if a == "" || b == "" {
		return a + b
	}
	return "(" + a + "+" + b + ")"
}

func joined(t *Tree[string]) string {
	sums := make([]string, len(t.Leaves))
	for i, l := range t.Leaves {
		sums[i] = l.Load
	}
	for _, m := range t.Merges {
		sums[m.From] = "(" + sums[m.From] + "+" + sums[m.Middle] + ")"
	}
	return sums[0]
}

func TestAnyWorkersWithAnyLanesMissingMakeTheSameTree(t *testing.T) {
	const lanes = 32
	r := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		present := map[int]bool{r.IntN(lanes): true}
		var leaves []Leaf[string]
		for lane := range lanes {
			if present[lane] = present[lane] || r.IntN(3) > 0; present[lane] {
				leaves = append(leaves, Leaf[string]{Partial{FirstLane: lane}, fmt.Sprint(lane)})
			}
		}
		var server, worker Tree[string]
		for rank, workers := 0, 1+r.IntN(lanes); rank < workers; rank++ {
			for _, run := range Deal(lanes, workers, rank).Runs() {
				if worker.Within(leaves, run) {
					server.Leaves = append(server.Leaves, Leaf[string]{Partial{FirstLane: run.First}, joined(&worker)})
				}
			}
		}
		server.Join()
		if got, want := joined(&server), sumOf(present, 0, lanes); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
