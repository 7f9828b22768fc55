package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// Commit makes a checkpoint whole, by writing its manifest. written is what
// Write returned for each share, in any order. Doing it again does no harm.
func Commit(ctx context.Context, v vault.Vault, name string, h Header, written []json.RawMessage) (_ *Manifest, err error) {
	m := &Manifest{Seal: modelfile.Seal{Format: formatName, FormatVersion: formatOne}, Name: name, Header: h}
	if m.Meta, err = modelfile.Compact(h.Meta); err != nil {
		return nil, err
	}
	if err := m.join(written); err != nil {
		return nil, fmt.Errorf("%w: checkpoint %s: %w", param.ErrConflict, name, err)
	}
	if err := m.check(); err != nil {
		return nil, fmt.Errorf("%w: the servers do not have the same parameters: %v", param.ErrConflict, err) //nolint:errorlint // no file is damaged
	}
	there, err := v.List(ctx, name+"/")
	if err != nil {
		return nil, err
	}
	for _, s := range m.Shares {
		for file := range s.Files {
			if !slices.Contains(there, name+"/"+file) {
				return nil, fmt.Errorf("%w: %s has no %s/%s, though it was written; all servers must see the same folder", param.ErrNotFound, v, name, file)
			}
		}
	}
	text, err := m.Encode(m)
	if err == nil {
		err = vault.WriteFile(ctx, v, manifestOf(name), text)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// join gives a manifest its shares and parameters.
func (m *Manifest) join(written []json.RawMessage) error {
	records := map[string]*param.Record{}
	for _, text := range written {
		var w report
		if err := json.Unmarshal(text, &w); err != nil {
			return err
		}
		m.Shares = append(m.Shares, w.Share)
		for _, r := range w.Parameters {
			known := records[r.Name]
			if known == nil {
				known, records[r.Name], r.Rows = &r, &r, r.Bound()
			} else if known.String() != r.String() {
				return fmt.Errorf("parameter %q is %v on one server, and %v on another", r.Name, known.Spec, r.Spec)
			}
			if known.Version = max(known.Version, r.Version); r.Bound() == 0 {
				for _, rows := range w.Tables[r.Name].Rows {
					known.Rows += rows
				}
			}
		}
	}
	m.Parameters = []param.Record{}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		m.Parameters, m.Step = append(m.Parameters, *records[name]), max(m.Step, records[name].Version)
	}
	slices.SortFunc(m.Shares, func(a, b Share) int { return cmp.Compare(a.First, b.First) })
	return checkCover(m.Shares)
}
