package feature

import (
	"cmp"
	"slices"

	"github.com/gradmesh/gradmesh/internal/data"
)

// ignored stands, among the kinds that hints give, for leaving a column out.
const ignored Kind = "ignored"

// choose names the label, the weight, the group and the inputs as the header does, and
// gives them the kinds that are known without looking at values.
func choose(h *data.Header, spec Spec, hints Hints) (Spec, error) {
	if err := spec.Check(); err != nil {
		return spec, err
	}
	n := newNames(h)
	if spec.Label == "" {
		spec.Label = h.Label
	}
	if spec.Task == "" && hints.Compared != InGroups && spec.Positive == "" && len(spec.Classes) == 0 {
		spec.Task = Ranking
	}
	if spec.Label == "" && (spec.Task != Ranking || hints.Compared == InGroups) {
		return spec, data.SettingErrorf("%s: say which column to predict, by name or position, with --label", h.Path)
	}
	if spec.Task == Ranking && hints.Compared == InGroups && spec.Group == "" && formatGroup(h) < 0 {
		return spec, errNeedsGroup
	}
	for _, name := range []*string{&spec.Label, &spec.Weight, &spec.Group} {
		if *name == "" {
			continue
		}
		i, err := n.one(*name)
		if err != nil {
			return spec, err
		}
		if layout := h.Columns[i].Layout; layout == data.Pairs || layout == data.Bytes {
			return spec, data.SettingErrorf("%s: column %q holds many values, so it cannot be the label, the weight or the group", h.Path, *name)
		}
		*name = h.Columns[i].Name
	}
	hinted, others, err := readHints(n, hints)
	if err != nil {
		return spec, err
	}
	candidates := slices.Concat(spec.Columns, unlisted(n, spec, hinted))
	spec.Columns = nil
	for _, c := range candidates {
		i := n.find(c.Name)
		if i < 0 {
			return spec, data.SettingErrorf("%w", n.absent(c.Name))
		}
		switch found, kind := h.Columns[i], cmp.Or(hinted[i], others); {
		case kind != "" && kind != c.Kind:
			c = Column{Name: c.Name, Kind: kind}
		case c.Kind == "" && found.Layout == data.Pairs:
			c.Kind = Bag
		case c.Kind == "" && found.Layout == data.Bytes:
			c.Kind, c.Width = Vector, found.Width
		}
		if c.Kind != ignored {
			spec.Columns = append(spec.Columns, c)
		}
	}
	if len(spec.Columns) == 0 {
		return spec, data.SettingErrorf("%s: no column is left to predict %q from", h.Path, spec.Label)
	}
	return spec, spec.Check()
}

// unlisted returns the inputs that spec does not list: all, or those with a hint
// if it lists any. They come in name order, bags last, whatever the file's order.
func unlisted(n names, spec Spec, hinted []Kind) []Column {
	listed := map[int]bool{n.find(spec.Label): true, n.find(spec.Weight): true}
	for _, c := range spec.Columns {
		listed[n.find(c.Name)] = true
	}
	var single, bags []Column
	group := n.find(spec.Group)
	for i, c := range n.header.Columns {
		switch {
		case listed[i] || c.Name == "" || hinted[i] == "" && (len(spec.Columns) > 0 || c.Layout == data.Group || i == group):
		case c.Layout == data.Pairs:
			bags = append(bags, Column{Name: c.Name})
		default:
			single = append(single, Column{Name: c.Name})
		}
	}
	slices.SortFunc(single, func(a, b Column) int { return data.CompareNames(a.Name, b.Name) })
	return append(single, bags...)
}

// readHints returns the kind given to each column of the file, and the one given to all others.
func readHints(n names, hints Hints) (hinted []Kind, others Kind, err error) {
	hinted = make([]Kind, len(n.header.Columns))
	for _, hint := range []struct {
		kind  Kind
		items []string
	}{{Categorical, hints.Categorical}, {Numeric, hints.Numeric}, {Text, hints.Text}, {Sequence, hints.Sequence}, {ignored, hints.Ignore}} {
		columns, all, err := n.many(hint.items)
		if err != nil {
			return nil, "", err
		}
		if all && others != "" {
			return nil, "", data.SettingErrorf("all columns cannot be both %s and %s", others, hint.kind)
		} else if all {
			others = hint.kind
		}
		for _, i := range columns {
			if hinted[i] != "" && hinted[i] != hint.kind {
				return nil, "", data.SettingErrorf("column %q cannot be both %s and %s", n.header.Columns[i].Name, hinted[i], hint.kind)
			}
			hinted[i] = hint.kind
		}
	}
	return hinted, others, nil
}
