package workload

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
)

// SparseRows is the number of resident rows in the sparse workload.
const SparseRows = 10_000_000

// WriteSparseSteps writes the ids of some steps of the sparse workload: the
// distinct ones, in order, among 4,096 × 26 draws from Zipf(1.05). The file is
// little-endian int64s: for each step a count, and then that many ids.
func WriteSparseSteps(path string, seed uint64, steps int) error {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.05, 1, SparseRows-1)
	draws := make([]uint64, 4096*Fields)
	var file []byte
	for range steps {
		for i := range draws {
			// Scattered, so that popular ids are not neighbours in a peer's table.
			draws[i] = zipf.Uint64() * 6_180_339 % SparseRows
		}
		slices.Sort(draws)
		ids := slices.Compact(draws)
		file = binary.LittleEndian.AppendUint64(file, uint64(len(ids)))
		for _, id := range ids {
			file = binary.LittleEndian.AppendUint64(file, id)
		}
	}
	return os.WriteFile(path, file, 0o600)
}
