// Package metric measures a model's scores against labels, in bounded memory.
// Early stopping reads these numbers, so they are the same on every machine.
package metric

import (
	"math"
	"slices"

	"github.com/gradmesh/gradmesh/internal/feature"
	"github.com/gradmesh/gradmesh/internal/kernel"
)

// A Report holds the metrics of a task, weighted by the examples' weights.
// Those that the task lacks, or that these labels leave undefined, are nil.
type Report struct {
	Examples    int64    `json:"examples"`
	AUC         *float64 `json:"auc,omitempty"`
	LogLoss     *float64 `json:"log_loss,omitempty"`
	Calibration *float64 `json:"calibration,omitempty"` // mean prediction over mean label
	Accuracy    *float64 `json:"accuracy,omitempty"`
	RMSE        *float64 `json:"rmse,omitempty"`

	// These compare rows within their groups.
	Groups   int64    `json:"groups,omitempty"`
	NDCG     *float64 `json:"ndcg,omitempty"` // of the first ten
	MRR      *float64 `json:"mrr,omitempty"`
	GroupAUC *float64 `json:"group_auc,omitempty"`
}

// Loss returns the metric that training lowers. It is NaN if there is none.
func (r Report) Loss() float64 {
	switch {
	case r.LogLoss != nil:
		return *r.LogLoss
	case r.RMSE != nil:
		return *r.RMSE
	}
	return math.NaN()
}

// A Meter gathers a Report.
type Meter struct {
	task     feature.Task
	examples int64
	// Weighted sums.
	weight, loss, right, predicted, positive float64
	ranks                                    ranking
}

// New returns an empty meter.
func New(task feature.Task) *Meter { return &Meter{task: task} }

// Add takes a batch's scores: log-odds, a logit for each class, or values.
func (m *Meter) Add(scores, labels, weights []float32) {
	for i, label := range labels {
		width := len(scores) / len(labels)
		z, y, w := scores[i*width:][:width], float64(label), float64(weights[i])
		var loss float64
		var right bool
		switch m.task {
		case feature.Binary:
			s := float64(z[0])
			loss = max(s, 0) - float64(s*y) + kernel.Log64(1+kernel.Exp64(-math.Abs(s)))
			right = (s > 0) == (y == 1)
			m.predicted += w / (1 + kernel.Exp64(-s))
			m.positive += float64(w * y)
			m.ranks.add(z[0], y == 1, w)
		case feature.Multiclass:
			top, sum := slices.Max(z), 0.0
			for _, v := range z {
				sum += kernel.Exp64(float64(v) - float64(top))
			}
			loss = kernel.Log64(sum) + (float64(top) - float64(z[int(label)]))
			right = slices.Index(z, top) == int(label)
		case feature.Regression:
			loss = (float64(z[0]) - y) * (float64(z[0]) - y)
		}
		if right {
			m.right += w
		}
		m.examples, m.weight, m.loss = m.examples+1, m.weight+w, m.loss+float64(w*loss)
	}
}

// Report returns the metrics so far.
func (m *Meter) Report() Report {
	r := Report{Examples: m.examples}
	if m.weight == 0 {
		return r
	}
	if m.task == feature.Regression {
		r.RMSE = new(math.Sqrt(m.loss / m.weight))
		return r
	}
	r.LogLoss, r.Accuracy = new(m.loss/m.weight), new(m.right/m.weight)
	if m.positive > 0 {
		r.Calibration = new(m.predicted / m.positive)
	}
	if auc := m.ranks.auc(); !math.IsNaN(auc) {
		r.AUC = &auc
	}
	return r
}
