// Command lion is a parameter server with one more update rule.
package main

import (
	"cmp"

	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

type lion struct{ Beta1, Beta2 float32 }

func (lion) Init() (optim.Traits, error) {
	return optim.Traits{State: []optim.State{{Name: "m"}}}, nil
}

func (l lion) Update(s optim.Span) {
	m, rate := s.State[0], float32(s.Rate)
	for i, g := range s.Grad {
		// Converting each product gives the same bits on every processor.
		blend := float32(l.Beta1*m[i]) + float32((1-l.Beta1)*g)
		s.Values[i] -= float32(rate * float32(cmp.Compare(blend, 0)))
		m[i] = float32(l.Beta2*m[i]) + float32((1-l.Beta2)*g)
	}
}

func main() {
	optim.Register("lion", lion{Beta1: 0.9, Beta2: 0.99})
	pserver.Main()
}
