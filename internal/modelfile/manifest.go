// Package modelfile writes parameters to a model folder and reads them back:
// a JSON manifest over one safetensors part for each parameter. It sees a
// parameter only as a stream of blocks. docs/format.md describes the files.
package modelfile

import (
	"bytes"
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

	maxManifestBytes = 256 << 20
	maxRows          = 1 << 38
)

// A Manifest describes a saved model.
type Manifest struct {
	Format        string `json:"format"`
	FormatVersion int    `json:"format_version"`
	// Checksum covers the manifest's own bytes, with zeros for these digits.
	Checksum   string          `json:"checksum"`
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

const blankChecksum = "0000000000000000"

func hex64(x uint64) string { return fmt.Sprintf("%016x", x) }

func (m *Manifest) encode() ([]byte, error) {
	m.Checksum = blankChecksum
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	if err := enc.Encode(m); err != nil {
		return nil, err
	}
	if buf.Len() > maxManifestBytes {
		return nil, fmt.Errorf("%w: the manifest takes %d bytes; the most is %d", param.ErrLimit, buf.Len(), maxManifestBytes)
	}
	m.Checksum = hex64(xxh3.Hash(buf.Bytes()))
	return bytes.Replace(buf.Bytes(), []byte(blankChecksum), []byte(m.Checksum), 1), nil
}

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
	case info.Size() > maxManifestBytes:
		return nil, corrupt(ManifestName, "it has %d bytes; the most is %d", info.Size(), maxManifestBytes)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decode(text)
}

// errForeign marks a manifest.json that some other program wrote.
var errForeign = fmt.Errorf("%w: %s is not a Gradmesh manifest", param.ErrUnsupported, ManifestName)

func decode(text []byte) (*Manifest, error) {
	// The version comes first, as a later one may change everything else.
	var head struct {
		Format        any `json:"format"`
		FormatVersion any `json:"format_version"`
		Checksum      any `json:"checksum"`
	}
	if !json.Valid(text) {
		return nil, corrupt(ManifestName, "it is not valid JSON")
	}
	if json.Unmarshal(text, &head) != nil || head.Format != formatName {
		return nil, errForeign
	}
	if version, ok := head.FormatVersion.(float64); ok && version > formatOne {
		return nil, fmt.Errorf("%w: %s has format version %v, and this build reads up to version %d",
			param.ErrUnsupported, ManifestName, version, formatOne)
	}
	sum, _ := head.Checksum.(string)
	if sum != hex64(xxh3.Hash(bytes.Replace(text, []byte(sum), []byte(blankChecksum), 1))) {
		return nil, corrupt(ManifestName, "its checksum does not match")
	}
	m, dec := new(Manifest), json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields()
	if err := dec.Decode(m); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", param.ErrUnsupported, ManifestName, err)
	}
	var err error
	if m.Meta, err = compact(m.Meta); err != nil {
		return nil, err
	}
	return m, m.check()
}

// check resolves the specs, and makes sure of what readers rely on.
func (m *Manifest) check() error {
	if m.FormatVersion != formatOne {
		return corrupt(ManifestName, "its format version is %d", m.FormatVersion)
	}
	for i := range m.Parameters {
		p := &m.Parameters[i]
		var err error
		if p.Spec, err = p.Resolve(); err != nil {
			return fmt.Errorf("%w: %s: parameter %q: %w", param.ErrUnsupported, ManifestName, p.Name, err)
		}
		switch {
		case i > 0 && p.Name <= m.Parameters[i-1].Name:
			return corrupt(ManifestName, "parameter %q is out of order", p.Name)
		case p.Rows < 0 || p.Rows > maxRows || p.Bound() > 0 && p.Rows != p.Bound():
			return corrupt(ManifestName, "parameter %q of shape %v has %d rows", p.Name, p.Shape, p.Rows)
		case !partName.MatchString(p.File):
			return corrupt(ManifestName, "parameter %q is in %q, which is not the name of a part", p.Name, p.File)
		}
	}
	return nil
}

func compact(meta json.RawMessage) (json.RawMessage, error) {
	if len(meta) == 0 {
		return nil, nil
	}
	var buf bytes.Buffer
	if err := json.Compact(&buf, meta); err != nil {
		return nil, fmt.Errorf("%w: meta is not JSON: %w", param.ErrInvalid, err)
	}
	return buf.Bytes(), nil
}

func corrupt(file, format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", param.ErrCorrupt, file, fmt.Sprintf(format, args...))
}
