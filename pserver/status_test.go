package pserver_test

import (
	"fmt"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/pserver"
)

// A tensor of one block is on one server, and only that one keeps a word of a client that has gone.
func TestStatusListsEachClientOnceWhicheverServersItUsed(t *testing.T) {
	for name := range 6 {
		c := newCluster(t, 3, pserver.Options{})
		c.loners(2)
		gone := c.open(gradmesh.Options{})
		gone.Record(gradmesh.Work{Steps: 7})
		check(t, c.counter(gone, fmt.Sprint(name), 1).Push(c.ctx, []int64{1}), gone.Close())
		workers, steps := c.status().Workers, int64(0)
		for _, w := range workers {
			steps += w.Steps
		}
		if len(workers) != 3 || steps != 7 {
			t.Errorf("tensor %d: the workers are %+v", name, workers)
		}
	}
}
