package feature

// Batch holds N encoded examples, column by column.
type Batch struct {
	N       int
	Labels  []float32 // 0 or 1, a class index, or the value to regress on; zeros if labels were not read
	Weights []float32 // always filled
	Columns []Values  // in the order of Spec.Columns
	// Groups has a hash of each example's group, or is empty without a group column.
	Groups []uint64
	// Before and After count the examples of a step that are left to other workers.
	Before, After int
}

// Values holds one column of a Batch. Slices that the column's kind does not use are empty.
type Values struct {
	IDs     []uint64  // one an example; for a Ragged kind, example i has IDs[Offsets[i]:Offsets[i+1]]
	Offsets []int32   // Ragged: N+1 of them, from 0
	Weights []float32 // Bag: one for each id
	Numbers []float32 // Numeric: N; Vector: N × Width, row-major
}
