package wire

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/gradmesh/gradmesh/internal/param"
)

// kinds numbers the kinds of error. An error of no kind goes as the first.
var kinds = []error{
	0: param.ErrUnavailable, 1: param.ErrInvalid, 2: param.ErrShape, 3: param.ErrRange, 4: param.ErrNonFinite,
	5: param.ErrStep, 6: param.ErrConflict, 7: param.ErrNotFound, 8: param.ErrLimit, 9: param.ErrCorrupt,
	10: param.ErrUnsupported, 11: param.ErrType, 12: param.ErrDenied, 13: param.ErrProtocol,
}

// IsVerdict reports whether an error is of one of our kinds: something that one
// side has decided, as opposed to the network's failing. Trying again cannot cure it.
func IsVerdict(err error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

const maxErrorBytes = 8 << 10

// EncodeError returns the payload for an error: its kind, then its text.
func EncodeError(err error) []byte {
	payload := []byte{0}
	for number, kind := range kinds {
		if errors.Is(err, kind) {
			payload[0] = byte(number)
			break
		}
	}
	return append(payload, Printable(err.Error(), maxErrorBytes)...)
}

// DecodeError is the reverse of EncodeError.
func DecodeError(payload []byte) error {
	if len(payload) == 0 || int(payload[0]) >= len(kinds) {
		return &farError{param.ErrProtocol, "an error of an unknown kind"}
	}
	return &farError{kinds[payload[0]], Printable(string(payload[1:]), maxErrorBytes)}
}

// A farError is an error that has crossed the wire.
type farError struct {
	kind error
	text string
}

func (e *farError) Error() string { return e.text }
func (e *farError) Unwrap() error { return e.kind }

// Printable cuts a peer's text to about the given length, and keeps it from
// steering a terminal or forging a line of a log.
func Printable(text string, bytes int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), bytes)])
}
