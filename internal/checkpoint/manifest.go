// Package checkpoint writes a cut of a store's parameters to a vault, and reads
// it back on any layout: a JSON manifest over a safetensors file for each shard.
// It sees a parameter only as streams of bytes, and leaves the cut to its
// callers. docs/format.md describes the files.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/vault"
)

const (
	formatName = modelfile.CheckpointFormat
	formatOne  = 1 // blocks, rows with their ages, and the rates of idle steps
)

// A Header is what a checkpoint keeps besides parameters.
type Header struct {
	Job         string          `json:"job,omitempty"`
	Initialised bool            `json:"initialised"`
	Meta        json.RawMessage `json:"meta,omitempty"`
}

// A Manifest describes a checkpoint that is whole.
type Manifest struct {
	modelfile.Seal
	Name string `json:"-"`    // of its folder
	Step uint64 `json:"step"` // the highest version among the parameters
	// Parameters are in name order, each at the highest version among its parts.
	Parameters []param.Record `json:"parameters"`
	Shares     []Share        `json:"shares"` // in order
	Header
}

// A Share is what one server has written.
type Share struct {
	First  int              `json:"first_shard"`
	End    int              `json:"end_shard"`
	Tables map[string]Table `json:"tables"`
	Files  map[string]File  `json:"files"`
}

// A Table is one server's share of a table.
type Table struct {
	Version uint64 `json:"version"`
	// IdleSteps is how many of the last steps a row may have yet to replay.
	IdleSteps int   `json:"idle_steps,omitempty"`
	Rows      []int `json:"rows"` // in each shard of the share
}

// A File is what tells that one is intact.
type File struct {
	Size     int64  `json:"size"`
	Checksum string `json:"checksum"`
}

func (s *Share) shards() param.Share { return param.Share{First: s.First, End: s.End} }

// Rows returns how many rows of a table each shard has.
func (m *Manifest) Rows(table string) (rows [param.Shards]int) {
	for _, s := range m.Shares {
		copy(rows[s.First:], s.Tables[table].Rows)
	}
	return rows
}

func manifestOf(name string) string { return name + "/" + modelfile.ManifestName }

// Read reads and checks a checkpoint's manifest, but not its other files.
func Read(ctx context.Context, v vault.Vault, name string) (*Manifest, error) {
	path := manifestOf(name)
	r, err := open(ctx, v, path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if r.Size() > modelfile.MaxManifestBytes {
		return nil, modelfile.Corrupt(path, "it has %d bytes; the most is %d", r.Size(), modelfile.MaxManifestBytes)
	}
	text := make([]byte, r.Size())
	if _, err := io.ReadFull(r, text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	seal, intact := modelfile.ReadSeal(text)
	newer := seal.CheckVersion(path, formatOne)
	switch {
	case !intact && newer != nil: // every version has the same checksum, so the damage may be to the number
		return nil, fmt.Errorf("%w; %w", newer, modelfile.Corrupt(path, "its checksum does not match"))
	case !intact:
		return nil, modelfile.Corrupt(path, "its checksum does not match")
	case seal.Format != formatName:
		return nil, fmt.Errorf("%w: %s is not the manifest of a checkpoint", param.ErrUnsupported, path)
	case newer != nil:
		return nil, newer
	}
	m := &Manifest{Name: name}
	if err := modelfile.Decode(path, text, m); err != nil {
		return nil, err
	}
	if m.Meta, err = modelfile.Compact(m.Meta); err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

// open opens a file that a whole checkpoint has.
func open(ctx context.Context, v vault.Vault, path string) (vault.Reader, error) {
	r, err := v.Open(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		err = modelfile.Corrupt(path, "the file is missing")
	}
	return r, err
}

// check resolves the specs, and makes sure of what readers rely on.
func (m *Manifest) check() error {
	path, last := manifestOf(m.Name), ""
	if m.FormatVersion != formatOne {
		return modelfile.Corrupt(path, "its format version is %d", m.FormatVersion)
	}
	if err := checkCover(m.Shares); err != nil {
		return modelfile.Corrupt(path, "%v", err)
	}
	for i := range m.Parameters {
		r := &m.Parameters[i]
		if err := modelfile.CheckRecord(path, r, last); err != nil {
			return err
		}
		if last = r.Name; r.Kind == param.Table && slices.ContainsFunc(m.Shares, func(s Share) bool { return !s.describes(r) }) {
			return modelfile.Corrupt(path, "a share of table %q does not fit its record", r.Name)
		}
	}
	for i := range m.Shares {
		for _, f := range m.Shares[i].files(m.Parameters) {
			if _, size := f.layout.Header(); m.Shares[i].Files[f.name].Size != size {
				return modelfile.Corrupt(path, "%s is not listed with its %d bytes", f.name, size)
			}
		}
	}
	return nil
}

// describes reports whether the share has a sound entry for a table.
func (s *Share) describes(r *param.Record) bool {
	t := s.Tables[r.Name]
	return len(t.Rows) == s.End-s.First && slices.Min(t.Rows) >= 0 && slices.Max(t.Rows) <= min(r.Rows, maxShardRows) &&
		t.Version <= r.Version && uint64(t.IdleSteps) <= min(t.Version, MaxIdleSteps) && (t.IdleSteps == 0 || r.Replays())
}

// checkCover reports shares that do not have each shard once, in order.
func checkCover(shares []Share) error {
	next := 0
	for _, s := range shares {
		if s.First != next || s.End <= s.First || s.End > param.Shards {
			return fmt.Errorf("after shard %d comes a share from %d up to %d", next-1, s.First, s.End)
		}
		next = s.End
	}
	if next != param.Shards {
		return fmt.Errorf("no share has shard %d", next)
	}
	return nil
}
