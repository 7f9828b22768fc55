//go:build chaos && linux

package chaos

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd/etcdtest"
)

var (
	seeds   = flag.String("seeds", "0-4,6", "the schedules to run, such as `1,7,20-29`")
	logs    = flag.String("logs", filepath.Join(os.TempDir(), "gradmesh-chaos-logs"), "where a schedule that fails leaves its log")
	keepAll = flag.Bool("keep", false, "keep the logs of schedules that pass too")
)

const (
	lastStep         = 284
	faultsInSchedule = 4
	// A schedule whose first fault misses its moment is run again, up to this often.
	maxRuns = 4
)

// A lab is what all runs share.
type lab struct {
	job       string
	want      model
	faults    []fault
	etcd      *etcdtest.Etcd
	etcdHosts [etcdtest.Members]*host
	etcdTurn  sync.Mutex // to harm it
	tally
}

func TestSchedules(t *testing.T) {
	chosen := parseSeeds(t, *seeds)
	l := &lab{job: writeJob(t, 4500), faults: allFaults()}
	l.drawn, l.fired, l.recoveries = map[string]int{}, map[string]int{}, map[role][]recovery{}
	l.want = reference(t, l.job)
	if l.want.Step != lastStep {
		t.Fatalf("the model that is kept is of step %d, so a later step could go wrong unseen", l.want.Step)
	}
	l.startEtcd(t)
	t.Cleanup(func() { l.print(os.Stdout, l.faults) })
	for _, seed := range chosen {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			first := l.faults[seed%uint64(len(l.faults))]
			if seed >= 2*uint64(len(l.faults)) && first.weight == 1 { // etcd's faults hold up every run
				first = l.faults[seed%4]
			}
			for attempt := 1; !l.play(t, fmt.Sprintf("seed-%d.%d", seed, attempt), seed, first); attempt++ {
				if attempt == maxRuns {
					t.Fatalf("%q has not happened in %d runs", first.name, maxRuns)
				}
			}
		})
	}
}

func parseSeeds(t *testing.T, text string) (seeds []uint64) {
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		ends := strings.SplitN(part, "-", 2)
		first, err := strconv.ParseUint(ends[0], 10, 20)
		check(t, err)
		last, err := strconv.ParseUint(ends[len(ends)-1], 10, 20)
		check(t, err)
		for ; first <= last; first++ {
			seeds = append(seeds, first)
		}
	}
	if slices.Sort(seeds); len(seeds) == 0 {
		t.Fatalf("%q names no seed", text)
	}
	return slices.Compact(seeds)
}

// play runs a schedule, and reports whether its first fault has fired. The seed
// fixes the cluster, the faults and their steps; the system decides the rest.
func (l *lab) play(t *testing.T, name string, seed uint64, first fault) (firstFired bool) {
	r := l.newRun(t, name, seed)
	defer func() { r.close(name, *keepAll || !firstFired) }()
	faults, steps := r.draw(first)
	r.begin(1+r.random.IntN(3), 2+r.random.IntN(2), r.random.IntN(2))

	var fired []string
	for i, f := range faults {
		if !r.reach(steps[i]) {
			break
		}
		r.note("--- %s, at step %d", f.name, steps[i])
		if hit := f.inject(r); hit {
			fired, firstFired = append(fired, f.name), firstFired || i == 0
		} else {
			r.note("--- it has missed")
		}
		// Three deaths at one step would be put down to the data.
		r.progress()
	}
	if got := r.finish(); got != l.want {
		t.Fatalf("after %q the model is %+v, and not %+v", fired, got, l.want)
	}
	l.record(func() {
		l.runs++
		for _, f := range faults {
			l.drawn[f.name]++
		}
		for _, name := range fired {
			l.fired[name]++
		}
	})
	return firstFired
}

// draw spreads faults over the job. Some come before its first step, and some as the model is written.
func (r *run) draw(first fault) (faults []fault, steps []uint64) {
	var urn []fault
	for _, f := range r.faults {
		urn = append(urn, slices.Repeat([]fault{f}, f.weight)...)
	}
	stretch := lastStep * 4 / 5 / faultsInSchedule
	for i := range faultsInSchedule {
		faults = append(faults, urn[r.random.IntN(len(urn))])
		steps = append(steps, uint64(max(0, i*stretch+r.random.IntN(stretch)-checkpointEvery/2)))
	}
	if faults[0] = first; r.random.IntN(4) == 0 {
		steps[faultsInSchedule-1] = lastStep - r.random.Uint64N(3)
	}
	return faults, steps
}

// begin returns once the job is on the board, where any worker can take it over.
func (r *run) begin(workers, servers, spares int) {
	for range servers {
		r.launch("pserver")
	}
	for range spares {
		r.launch("pserver", "--spare")
	}
	r.await("the servers", func(v *cluster.View) bool { return len(v.Servers) == servers+spares })
	r.launch("train", r.job, "--out", "out", "--checkpoint-every", fmt.Sprint(checkpointEvery), "--timeout", stuckAfter.String())
	for range workers - 1 {
		r.launch("worker")
	}
	r.await("the job", func(v *cluster.View) bool { return v.Job != nil && len(v.Workers) > 0 })
}
