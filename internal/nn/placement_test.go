package nn

import (
	"fmt"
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
