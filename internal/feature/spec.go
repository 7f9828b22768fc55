// Package feature turns the cells of a record into the ids and numbers that a
// model takes. It infers what each column is and fits the statistics that
// encoding needs; package data reads the records.
package feature

// Kind says how a column's cells become ids and numbers.
type Kind string

const (
	// Categorical gives one id: a hash of the column's name and the cell.
	Categorical Kind = "categorical"
	// Numeric gives one id, which names a frequent value or a quantile bucket,
	// and one scaled number.
	Numeric Kind = "numeric"
	// ID gives the cell itself, an unsigned 64-bit integer, as the id.
	ID Kind = "id"
	// Bag gives any number of unhashed ids, each with a weight.
	Bag Kind = "bag"
	// Vector gives Width scaled numbers.
	Vector Kind = "vector"
)

// Task says what the label means.
type Task string

// The tasks.
const (
	Binary     Task = "binary"
	Multiclass Task = "multiclass"
	Regression Task = "regression"
)

// Column is one input of the model.
type Column struct {
	Name  string `json:"name"            yaml:"name"`
	Kind  Kind   `json:"kind"            yaml:"kind"`
	Width int    `json:"width,omitempty" yaml:"width,omitempty"` // of a Vector
}

// Spec says which columns are used, and as what. Fields left empty are inferred.
type Spec struct {
	Label    string   `json:"label,omitempty"    yaml:"label,omitempty"`
	Weight   string   `json:"weight,omitempty"   yaml:"weight,omitempty"`
	Task     Task     `json:"task,omitempty"     yaml:"task,omitempty"`
	Classes  []string `json:"classes,omitempty"  yaml:"classes,omitempty"`  // in index order; for Binary, negative then positive
	Positive string   `json:"positive,omitempty" yaml:"positive,omitempty"` // of a Binary task
	Columns  []Column `json:"columns,omitempty"  yaml:"columns,omitempty"`
}

// Hints overrule inference. Each entry is a name, a position from 1, a range
// of positions such as 15-40, or "all".
type Hints struct {
	Categorical, Numeric, Ignore []string
}
