package nn

import (
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device"
	"github.com/gradmesh/gradmesh/internal/feature"
)

// A diary is a Remote and a device that notes what it is asked.
type diary struct {
	device.Device
	lags    bool
	entries []string
}

func (d *diary) note(entry string) error {
	d.entries = append(d.entries, entry)
	return nil
}

func (d *diary) Expect(p *Param, _ []uint64)                  { _ = d.note("expect " + p.Name) }
func (d *diary) Pull(p *Param, _ []float32, _ []uint64) error { return d.note("pull " + p.Name) }
func (d *diary) Idle() bool                                   { return !d.lags }
func (d *diary) Wait() error                                  { return d.note("wait") }

func (d *diary) Push(p *Param, _ []float32, _ []uint64, _ []float32) error {
	return d.note("push " + p.Name)
}

func TestARemoteGetsEachGradientAsSoonAsTheDeviceHasIt(t *testing.T) {
	const pulls = "expect e, expect f, pull e, pull f, pull top.weight, "
	for lags, want := range map[bool]string{
		false: pulls + "push top.weight, push f, push e, wait",
		true:  pulls + "wait, push e, push f, push top.weight",
	} {
		p := newPass(t, twoEmbeddings+"name: c, type: concat, inputs: [e, f]\nname: top, type: dense, inputs: [c], units: 1, bias: false", feature.Binary)
		d := &diary{Device: p.dev, lags: lags}
		_, err := p.graph.NewPass(d).Train(d, randomBatch(4), []int32{0, 4}, 0)
		if got := strings.Join(d.entries, ", "); err != nil || got != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}
