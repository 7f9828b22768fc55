//go:build linux && !nocuda

package cuda_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device/cuda"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/monitor"
	"github.com/gradmesh/gradmesh/internal/train"
)

// trainRanker trains the example's job on a few generated rows, with a small
// vocabulary. where names each layer's device, or none.
func trainRanker(t *testing.T, devices string, where func(layerType, name string) string) string {
	const vocabulary = 50
	j, err := job.Load("../../../examples/query-ranker/job.yaml")
	cuda.Must(t, err)
	r, text := rand.New(rand.NewPCG(1, 2)), "label\tslot0\tslot1\tslot2\tslot3\tslot4\tslot5\tslot6\tslot7\n"
	for range 14 {
		text += "1"
		for range j.Features.Columns {
			text += "\t" + strings.Trim(fmt.Sprint(r.Perm(vocabulary)[:r.IntN(4)]), "[]")
		}
		text += "\n"
	}
	j.Data.Train, j.Training.Batch, j.Training.Lanes = job.Paths{filepath.Join(t.TempDir(), "pairs.tsv")}, new(8), new(2)
	cuda.Must(t, os.WriteFile(j.Data.Train[0], []byte(text), 0o666))
	for i := range j.Model.Layers {
		l := &j.Model.Layers[i]
		if l.Device = where(l.Type, l.Name); l.Rows > 0 {
			l.Rows = vocabulary
		}
	}
	s, err := train.Run(t.Context(), j, train.Options{Out: t.TempDir(), Threads: 2, Device: devices, Console: monitor.New(io.Discard)})
	cuda.Must(t, err)
	return s.Digest
}

func TestTheQueryRankerHasTheCPUsDigest(t *testing.T) {
	unplaced := func(_, _ string) string { return "" }
	sameDigestEverywhere(t, func(devices string) string { return trainRanker(t, devices, unplaced) })
}

func TestPlacedLayersHaveTheCPUsDigest(t *testing.T) {
	// The table is on the processor, and each tower on a GPU.
	sameDigestEverywhere(t, func(devices string) string {
		last := devices[strings.LastIndex(devices, ",")+1:]
		return trainRanker(t, devices, func(layerType, name string) string {
			switch {
			case devices == "cpu":
			case layerType == "embedding":
				return "cpu:0"
			case strings.HasPrefix(name, "right"):
				return last
			}
			return ""
		})
	})
	// Any layer is anywhere.
	sameDigestEverywhere(t, func(devices string) string {
		r, among := rand.New(rand.NewPCG(3, 4)), append(strings.Split(devices, ","), "cpu:0")
		return trainRanker(t, devices, func(_, _ string) string { return among[r.IntN(len(among))] })
	})
}
