package train

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestATraceHasATrackForEachDevice(t *testing.T) {
	o := layout(t, 1, 2, 1)
	o.Trace = filepath.Join(t.TempDir(), "trace.json")
	mustRun(t, newJob(t, clicks(t, 1, 500), append(slices.Clone(binary), "training={lanes: 4, batch: 50, epochs: 1}", `model.layers=[
		{name: u, type: embedding, columns: [user], dim: 4}, {name: i, type: embedding, columns: [item], dim: 4, device: "cpu:1"},
		{name: score, type: dot, inputs: [u, i]}]`)...), o)
	var file struct {
		TraceEvents []struct {
			Ph, Cat, Name string
			Pid, Tid      int
			Ts, Dur       float64
			Args          struct{ Name string }
		}
	}
	text, err := os.ReadFile(o.Trace)
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	names, kinds, ends := map[int]string{}, map[string]map[string]bool{}, map[int]float64{}
	for _, e := range file.TraceEvents {
		if e.Name == "thread_name" {
			names[e.Tid] = fmt.Sprint(e.Pid, " ", e.Args.Name)
			kinds[names[e.Tid]] = map[string]bool{}
		} else if e.Ph == "X" {
			if kinds[names[e.Tid]][e.Cat] = true; e.Ts < ends[e.Tid]-0.001 || e.Dur < 0 {
				t.Errorf("%s: %s starts at %g, before the last span's end at %g", names[e.Tid], e.Name, e.Ts, ends[e.Tid])
			}
			ends[e.Tid] = e.Ts + e.Dur
		}
	}
	want := []string{"backward", "copy", "find", "forward", "pull", "push", "wait"}
	for _, track := range []string{"1 cpu:0", "1 cpu:1", "2 cpu:0", "2 cpu:1"} {
		if got := slices.Sorted(maps.Keys(kinds[track])); !slices.Equal(got, want) || len(kinds) != 4 {
			t.Errorf("track %s of %d has %v", track, len(kinds), got)
		}
	}
}
