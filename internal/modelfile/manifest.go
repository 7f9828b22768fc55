// Package modelfile writes parameters to a model folder and reads them back:
// a JSON manifest over one safetensors part for each parameter. It sees a
// parameter only as a stream of blocks. docs/format.md describes the files.
package modelfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/zeebo/xxh3"

	"github.com/gradmesh/gradmesh/internal/param"
)

// ManifestName is the file whose presence makes a folder a model.
const ManifestName = "manifest.json"

const (
	formatName = "gradmesh"
	formatOne  = 1 // a part for each parameter, with its rule's state
)

// A Manifest describes a saved model.
type Manifest struct {
	Seal
	Digest     string          `json:"digest"`
	Step       uint64          `json:"step"` // the highest version among the parameters
	Parameters []Parameter     `json:"parameters"`
	Meta       json.RawMessage `json:"meta,omitempty"`
}

// A Parameter is a record and the part that holds its contents.
type Parameter struct {
	param.Record
	File      string            `json:"file"`
	Checksums map[string]string `json:"checksums"` // of each array in the file
}

// partName matches the files that a model owns, besides its manifest.
var partName = regexp.MustCompile(`^part-[0-9]{5,}-[0-9a-f]{16}\.safetensors$`)

// Contents is a hash of the parameters, with their settings, versions, values
// and state. Unlike Checksum it leaves Meta out.
func (m *Manifest) Contents() string {
	text, _ := json.Marshal(m.Parameters) // resolved numbers are finite
	return fmt.Sprintf("%x", xxh3.Hash128(text).Bytes())
}

// Exists reports whether dir holds a manifest, sound or not.
func Exists(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ManifestName))
	return err == nil
}

// ReadManifest reads and checks a model's manifest, but not its parts.
func ReadManifest(dir string) (*Manifest, error) {
	path := filepath.Join(dir, ManifestName)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: no model here: there is no %s", param.ErrNotFound, ManifestName)
	case err != nil:
		return nil, err
	case info.Size() > MaxManifestBytes:
		return nil, Corrupt(ManifestName, "it has %d bytes; the most is %d", info.Size(), MaxManifestBytes)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decode(text)
}

// errForeign marks a manifest.json that some other program wrote.
var errForeign = fmt.Errorf("%w: %s is not a Gradmesh manifest", param.ErrUnsupported, ManifestName)

// CheckpointFormat is the format of package checkpoint's manifests.
const CheckpointFormat = "gradmesh-checkpoint"

// ErrCheckpoint marks one of those.
var ErrCheckpoint = fmt.Errorf("%w: %s is a checkpoint's, not a model's", param.ErrUnsupported, ManifestName)

func decode(text []byte) (*Manifest, error) {
	if !json.Valid(text) {
		return nil, Corrupt(ManifestName, "it is not valid JSON")
	}
	seal, intact := ReadSeal(text)
	if seal.Format == CheckpointFormat {
		return nil, ErrCheckpoint
	} else if seal.Format != formatName {
		return nil, errForeign
	}
	// The version comes first, as a later one may change everything else.
	err := seal.CheckVersion(ManifestName, formatOne)
	if err != nil {
		return nil, err
	}
	if !intact {
		return nil, Corrupt(ManifestName, "its checksum does not match")
	}
	m := new(Manifest)
	if err := Decode(ManifestName, text, m); err != nil {
		return nil, err
	}
	if m.Meta, err = Compact(m.Meta); err != nil {
		return nil, err
	}
	return m, m.check()
}

// check resolves the specs, and makes sure of what readers rely on.
func (m *Manifest) check() error {
	if m.FormatVersion != formatOne {
		return Corrupt(ManifestName, "its format version is %d", m.FormatVersion)
	}
	last := ""
	for i := range m.Parameters {
		p := &m.Parameters[i]
		if err := CheckRecord(ManifestName, &p.Record, last); err != nil {
			return err
		}
		if last = p.Name; !partName.MatchString(p.File) {
			return Corrupt(ManifestName, "parameter %q is in %q, which is not the name of a part", p.Name, p.File)
		}
	}
	return nil
}
