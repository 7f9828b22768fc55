package feature

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gradmesh/gradmesh/internal/data"
)

var (
	errNoGroup    = errors.New("the group is missing")
	errNeedsGroup = data.SettingErrorf("ranking compares the rows of one query: say which column names it, with --group")
)

// parseGroup hashes a cell as a category.
func parseGroup(cell []byte) (uint64, error) {
	v := identify(cell)
	switch v.class {
	case missing:
		return 0, errNoGroup
	case broken:
		return 0, errNotUTF8
	}
	return sharedSalts.id(v), nil
}

// Group returns the hash of a record's group, or 0 if the Spec has no group column.
func (e *Encoder) Group(record []byte) uint64 {
	if e.fitted.Spec.Group == "" {
		return 0
	}
	return le.Uint64(record[recordHeadBytes:])
}

// formatGroup returns the column in which the format itself keeps groups, or -1.
func formatGroup(h *data.Header) int {
	return slices.IndexFunc(h.Columns, func(c data.Column) bool { return c.Layout == data.Group })
}

// settleGroup gives a ranking task the format's own groups, unless it names others.
func (s *Sample) settleGroup() error {
	spec := &s.spec
	if spec.Task == Ranking && spec.Group == "" {
		spec.Group = s.group
	}
	if spec.Task == Ranking && spec.Group == "" && s.compared == InGroups {
		return errNeedsGroup
	}
	for row, grouped := range s.grouped {
		s.bad[row] = s.bad[row] || spec.Group != "" && !grouped
	}
	return nil
}

// truthAsNumber gives 1 for true and 0 for false, and leaves any other value.
func truthAsNumber(v value) value {
	switch v {
	case parse(trueWord):
		return value{whole, 1}
	case parse(falseWord):
		return value{whole, 0}
	}
	return v
}

// rankingLabel reads the label of a ranking task.
func rankingLabel(cell []byte, paired bool) (float32, error) {
	label, err := parseFloat32(cell)
	if err != nil {
		if v := truthAsNumber(parse(cell)); v.isNumber() {
			return float32(v.number()), nil
		}
	}
	if err == nil && paired && (label < 0 || label > 1) {
		err = fmt.Errorf("a pair has the label %.40s; want 1 if its first item is better, 0 if its second is, or a share between", cell)
	}
	return label, err
}
