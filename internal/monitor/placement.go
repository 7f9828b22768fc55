package monitor

import (
	"fmt"
	"strings"

	"github.com/gradmesh/gradmesh/internal/nn"
)

// Placed prints which layers each device runs.
func (c *Console) Placed(g *nn.Graph, p nn.Placement) {
	const mostNames = 8
	for i, name := range p.Devices {
		layers := g.Layers(p, i)
		if n := len(layers); n > mostNames {
			layers = append(layers[:mostNames-2], fmt.Sprint(n-mostNames+1, " more"), layers[n-1])
		}
		c.println(fmt.Sprintf("%-9s %s", name, strings.Join(layers, ", ")))
	}
}
