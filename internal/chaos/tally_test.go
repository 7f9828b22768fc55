//go:build chaos && linux

package chaos

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync"
	"text/tabwriter"
	"time"
)

// A tally is what has happened in all runs.
type tally struct {
	mu           sync.Mutex
	runs         int
	drawn, fired map[string]int
	recoveries   map[role][]recovery
}

// A recovery is how long training took to resume.
type recovery struct{ afterDeath, afterDetection time.Duration }

func (t *tally) record(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

var (
	noticed = regexp.MustCompile(`^worker .* was lost|^generation \d+ ended|^leading the job`)
	resumed = regexp.MustCompile(`^generation \d+: workers`)
)

// killAndTime counts a worker's death as detected when a leader says so, and a
// server's when its seat has gone. It times only what the survivors can mend.
func (r *run) killAndTime(o role, m *member) bool {
	v, died := r.board.View(), time.Now()
	hit := r.kill(m)
	if !slices.ContainsFunc(r.present(m.isServer()), func(other *member) bool { return other.id(v) != "" }) {
		r.replace(m)
		return hit
	}
	defer r.replace(m)
	if !r.await("the dead member's seat to go", unseated(m)) {
		return hit
	}
	detected := time.Now()
	r.progress()
	if first := r.find(died, noticed); first != nil && isRunning(v) {
		if !m.isServer() {
			detected = first.at
		}
		if again := r.find(detected, resumed); again != nil {
			r.record(func() {
				r.recoveries[o] = append(r.recoveries[o], recovery{again.at.Sub(died), again.at.Sub(detected)})
			})
		}
	}
	return hit
}

func (t *tally) print(out io.Writer, faults []fault) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "fault\tdrawn\tfired")
	drawn, fired := 0, 0
	for _, f := range faults {
		if drawn, fired = drawn+t.drawn[f.name], fired+t.fired[f.name]; t.drawn[f.name] > 0 {
			fmt.Fprintf(w, "%s\t%d\t%d\n", f.name, t.drawn[f.name], t.fired[f.name])
		}
	}
	fmt.Fprintf(w, "all, in %d runs that ended with the reference digest\t%d\t%d\n", t.runs, drawn, fired)
	if len(t.recoveries) > 0 {
		fmt.Fprintln(w, "\ntraining resumes after killing\ttimes\tfrom detection: median\tlongest\tfrom death: median\tlongest")
	}
	for _, o := range roles {
		var detection, death []time.Duration
		for _, r := range t.recoveries[o] {
			detection, death = append(detection, r.afterDetection), append(death, r.afterDeath)
		}
		if len(death) > 0 {
			fmt.Fprintf(w, "%s\t%d\t%s\t%s\n", o, len(death), spread(detection), spread(death))
		}
	}
}

func spread(times []time.Duration) string {
	slices.Sort(times)
	return fmt.Sprintf("%.3f s\t%.3f s", times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
}
