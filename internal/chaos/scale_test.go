//go:build chaos && linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/gradmesh/gradmesh"
)

const scaleSteps = 200

// One epoch, so that nothing but steps lies between the first and the last.
var scaleJob = []string{"--batch", "1024", "--lanes", "64", "--epochs", "1", "--set", "training.validate_every=1000"}

// TestScale has one command start all the processes, around an embedded etcd.
func TestScale(t *testing.T) {
	job := writeJob(t, 1024*scaleSteps)
	want := reference(t, job, scaleJob...)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "workers\tservers\trequests a step\tKiB to servers\tKiB from servers\tms a step\twhole job")
	for _, size := range [][2]int{{1, 1}, {4, 1}, {4, 4}, {16, 4}, {64, 4}, {64, 16}} {
		dir, began := t.TempDir(), time.Now()
		c := trainAtScale(t, dir, slices.Concat(
			[]string{"train", job, "--out", "out", "--workers", fmt.Sprint(size[0]), "--servers", fmt.Sprint(size[1])}, scaleJob))
		if got := inspect(t, dir); got != want {
			t.Fatalf("%d workers and %d servers give %+v, and not %+v", size[0], size[1], got, want)
		}
		fmt.Fprintf(table, "%d\t%d\t%.0f\t%.0f\t%.0f\t%.1f\t%.1f s\n",
			size[0], size[1], c.requests, c.received/1024, c.sent/1024, 1000*c.seconds, time.Since(began).Seconds())
	}
}

// A cost is one step's, over all servers.
type cost struct{ requests, received, sent, seconds float64 }

var watchLine = regexp.MustCompile(`gradmesh status (\S+)$`)

func trainAtScale(t *testing.T, dir string, args []string) (c cost) {
	check(t, startRouter())
	var j journal
	p, err := start("train", command(dir, args...), &j, func(*process) {})
	check(t, err)
	defer p.stop()
	var first, last []gradmesh.ServerStatus
	for began := time.Now(); p.alive() && time.Since(began) < 5*hungAfter; time.Sleep(time.Duration(1+len(last)*len(last)) * 5 * time.Millisecond) {
		l := j.find(began, watchLine)
		if l == nil {
			continue
		}
		report, err := gradmesh.ReadStatus(context.Background(), watchLine.FindStringSubmatch(l.text)[1], gradmesh.Options{Token: token, Timeout: time.Second})
		if err != nil || slices.ContainsFunc(report.Servers, func(s gradmesh.ServerStatus) bool { return s.Step < 2 || s.Step > scaleSteps-2 }) {
			continue
		}
		if last = report.Servers; first == nil {
			first = last
		}
	}
	if p.stop(); p.killStragglers() || !p.cmd.ProcessState.Success() {
		t.Fatalf("the job has failed, or left a process behind:\n%s", &j)
	}
	if first == nil || last[0].Step < first[0].Step+scaleSteps/10 {
		t.Fatalf("too few steps were seen:\n%s", &j)
	}
	for i, a := range first {
		b := last[i]
		steps := float64(b.Step - a.Step)
		c.requests += float64(b.Pushes+b.Pulls-a.Pushes-a.Pulls) / steps
		c.received += float64(b.Received-a.Received) / steps
		c.sent += float64(b.Sent-a.Sent) / steps
		c.seconds = (b.Uptime - a.Uptime).Seconds() / steps
	}
	return c
}
