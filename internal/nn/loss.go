package nn

import (
	"fmt"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// An objective is what training lowers. It sets each example's weighted loss,
// and the gradient of their sum by the last layer's output.
type objective func(p *Pass, losses, grad, scores device.Matrix)

// chooseLoss sets the loss that the task and the last layer call for.
func (b *builder) chooseLoss(spec feature.Spec) (err error) {
	got, want := b.nodes[len(b.nodes)-1].out, shape{width: 1}
	switch spec.Task {
	case feature.Binary:
		b.loss = perExample(device.Logistic)
	case feature.Multiclass:
		b.loss, want.width = perExample(device.Softmax), len(spec.Classes)
	case feature.Regression:
		b.loss = perExample(device.Squared)
	}
	if err = b.chooseRanking(spec); b.Ranking == Towers {
		want.width = got.width
	}
	if err == nil && !got.like(want) {
		err = fmt.Errorf("the last layer gives %v, but this %s task needs %d for each example", got, spec.Task, want.width)
	}
	return err
}

// perExample is a loss that compares each example with its label.
func perExample(kind device.Loss) objective {
	return func(p *Pass, losses, grad, scores device.Matrix) {
		p.dev.Loss(kind, losses, grad, scores, p.upload(p.n, 2, func(host []float32) {
			for i := range p.n {
				host[2*i], host[2*i+1] = p.batch.Labels[p.first+i], p.batch.Weights[p.first+i]
			}
		}))
	}
}
