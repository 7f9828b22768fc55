package param

// A Mode says what is done with the sum of a step's pushes.
type Mode uint8

// The modes. Their numbers go on the wire.
const (
	// Update takes a step of the parameter's rule.
	Update Mode = 0
	// Move adds the sum, divided by the total weight, to a tensor's values. It
	// counts as a step, but leaves the rule's state alone.
	Move Mode = 1
	// Set replaces a tensor's values with one push. It is not a step, and waits
	// for no other worker.
	Set Mode = 2
)
