package modelfile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/gradmesh/gradmesh/internal/param"
)

// MaxManifestBytes bounds a manifest of any format.
const MaxManifestBytes = 256 << 20

const blankChecksum = "0000000000000000"

// A Seal comes first in a manifest of any format.
type Seal struct {
	Format        string `json:"format"`
	FormatVersion int    `json:"format_version"`
	// Checksum covers the manifest's own bytes, with zeros for these digits.
	Checksum string `json:"checksum"`
}

// Hex returns a checksum as manifests have it.
func Hex(x uint64) string { return fmt.Sprintf("%016x", x) }

// Encode returns the text of the manifest that embeds s, and sets its checksum.
func (s *Seal) Encode(manifest any) ([]byte, error) {
	s.Checksum = blankChecksum
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	if err := enc.Encode(manifest); err != nil {
		return nil, err
	}
	if buf.Len() > MaxManifestBytes {
		return nil, fmt.Errorf("%w: the manifest takes %d bytes; the most is %d", param.ErrLimit, buf.Len(), MaxManifestBytes)
	}
	s.Checksum = Hex(xxh3.Hash(buf.Bytes()))
	return bytes.Replace(buf.Bytes(), []byte(blankChecksum), []byte(s.Checksum), 1), nil
}

// ReadSeal returns as much of a seal as some JSON has, and whether its checksum matches.
func ReadSeal(text []byte) (s Seal, intact bool) {
	_ = json.Unmarshal(text, &s) // a field of another type stays empty
	return s, s.Checksum == Hex(xxh3.Hash(bytes.Replace(text, []byte(s.Checksum), []byte(blankChecksum), 1)))
}

// CheckVersion refuses a file of a later version than the given one.
func (s *Seal) CheckVersion(file string, newest int) error {
	if s.FormatVersion > newest {
		return fmt.Errorf("%w: %s has format version %d, and this build reads up to version %d", param.ErrUnsupported, file, s.FormatVersion, newest)
	}
	return nil
}

// Decode fills a manifest from text that is intact.
func Decode(file string, text []byte, manifest any) error {
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields()
	if err := dec.Decode(manifest); err != nil {
		return fmt.Errorf("%w: %s: %w", param.ErrUnsupported, file, err)
	}
	return nil
}

// CheckRecord resolves a manifest's record, which comes after that of the given
// name, and makes sure of what readers rely on.
func CheckRecord(file string, r *param.Record, after string) (err error) {
	const maxRows = 1 << 38
	switch r.Spec, err = r.Resolve(); {
	case err != nil:
		return fmt.Errorf("%w: %s: parameter %q: %w", param.ErrUnsupported, file, r.Name, err)
	case r.Name <= after:
		return Corrupt(file, "parameter %q is out of order", r.Name)
	case r.Rows < 0 || r.Rows > maxRows || r.Bound() > 0 && r.Rows != r.Bound():
		return Corrupt(file, "parameter %q of shape %v has %d rows", r.Name, r.Shape, r.Rows)
	}
	return nil
}

// Compact checks a writer's own JSON, and returns it without spaces.
func Compact(meta json.RawMessage) (json.RawMessage, error) {
	if len(meta) == 0 {
		return nil, nil
	}
	var buf bytes.Buffer
	if err := json.Compact(&buf, meta); err != nil {
		return nil, fmt.Errorf("%w: meta is not JSON: %w", param.ErrInvalid, err)
	}
	return buf.Bytes(), nil
}

// Corrupt returns the error for a damaged file.
func Corrupt(file, format string, args ...any) error {
	return fmt.Errorf("%w: %s: %s", param.ErrCorrupt, file, fmt.Sprintf(format, args...))
}
