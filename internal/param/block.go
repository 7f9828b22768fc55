package param

// A Record is a parameter at one version, without its contents.
type Record struct {
	Spec
	Version uint64 `json:"version"` // the steps that it has taken
	Rows    int    `json:"rows"`    // its bound, or the rows that an unbounded table holds
}

// A Block is a stretch of a parameter's contents, on its way to or from a
// file. Contents run row by row in id order, and a table's blocks are made of
// whole rows.
type Block struct {
	// From and To count values. What there is one of for each row comes with
	// the block in which the row ends.
	From, To int
	IDs      []uint64 // in a file, of an unbounded table only
	// Arrays has the values, then each slot of the rule's state, all in the
	// parameter's type. It may stop after the values.
	Arrays [][]byte
}
