package nn

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
)

func TestLayersAreSpreadByTheirCost(t *testing.T) {
	dense := func(name, input string, units int) string {
		return fmt.Sprintf("name: %s, type: dense, inputs: [%s], units: %d\n", name, input, units)
	}
	const u, v = "name: u, type: embedding, columns: [a], dim: 256\n", "name: v, type: embedding, columns: [b], dim: 256\n"
	towers := u + v + dense("u1", "u", 256) + dense("v1", "v", 256) + dense("u2", "u1", 256) + dense("v2", "v1", 256) + "name: top, type: dot, inputs: [u2, v2]"
	chain := u + dense("a", "u", 256) + dense("b", "a", 256) + dense("c", "b", 256) + dense("d", "c", 256) + dense("e", "d", 1024) + dense("top", "e", 1)
	for _, c := range []struct {
		layers  string
		devices int
		want    string
	}{
		{towers, 1, "cpu:0 [u v u1 v1 u2 v2 top]"},
		{towers, 2, "cpu:0 [u u1 u2] cpu:1 [v v1 v2 top]"},
		{chain, 2, "cpu:0 [u a b c d] cpu:1 [e top]"},
		{strings.Replace(chain, "1024", "1024, device: cuda", 1), 2, "cpu:0 [u a b] cpu:1 [c d top] cuda:0 [e]"},
		{u + dense("top", "u", 1), 64, "cpu:0 [u top]"}, // a copy would cost more than it saves
	} {
		g := newPass(t, strings.TrimSpace(c.layers), feature.Binary).graph
		var offered []device.Name
		for number := range c.devices {
			offered = append(offered, device.Name{Number: number})
		}
		var got []string
		p := g.Place(offered)
		for i, name := range p.Devices {
			got = append(got, fmt.Sprint(name, " ", g.Layers(p, i)))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("got %s, want %s", strings.Join(got, " "), c.want)
		}
	}
}

func bytesAllocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// chainOf returns so many dense layers, each on a device of its own.
func chainOf(n int) string {
	text := "name: l0, type: embedding, columns: [a], dim: 1"
	for i := 1; i < n; i++ {
		text += fmt.Sprintf("\nname: l%d, type: dense, inputs: [l%d], units: 1, device: 'cpu:%[1]d'", i, i-1)
	}
	return text
}

func TestARunDoesNotGrowAsItsDevicesTimesItsLayers(t *testing.T) {
	g := newPass(t, chainOf(maxLayers), feature.Binary).graph
	program := g.Program(g.Place([]device.Name{{}}), false)
	got := bytesAllocated(func() { program.NewRun(make([]device.Device, maxLayers)...) })
	if got > maxLayers<<11 {
		t.Errorf("a run took %d bytes for each device", got/maxLayers)
	}
}

// Among several devices, the order of one's tasks depends on when their inputs arrive.
func TestMemoryDoesNotGrowAsTheOrderOfTasksVaries(t *testing.T) {
	const examples, units = 4096, 256
	p, b := newPass(t, chainOf(10)+fmt.Sprintf(`
		name: e, type: embedding, columns: [b], dim: 1
		name: wide, type: dense, inputs: [e], units: %d, bias: false
		name: narrow, type: dense, inputs: [wide], units: 1
		name: top, type: add, inputs: [l9, narrow]`, units), feature.Binary), randomBatch(examples)
	r, store := rand.New(rand.NewPCG(1, 2)), unwarned{&mapStore{grads: map[cell]float32{}}}
	step := func() {
		p.BeginTraining(store, b, []int32{0, examples}, 0)
		for done := []int{}; len(done) < len(p.tasks); {
			next := r.IntN(len(p.tasks))
			if slices.Contains(done, next) || slices.ContainsFunc(p.tasks[next].Needs, func(n int) bool { return !slices.Contains(done, n) }) {
				continue
			}
			if done = append(done, next); p.Do(next) != nil {
				t.Fatal(p.err)
			}
		}
	}
	step()
	for range 10 {
		if got := bytesAllocated(step); got >= 4*examples*units {
			t.Fatalf("a later step allocated %d bytes, enough for the widest layer", got)
		}
	}
}
