package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/gradmesh/gradmesh/internal/param"
)

// The two ways of being unavailable after which a client can go on.
var (
	// ErrFenced says that a generation is over. A request that gets it has had no effect.
	ErrFenced = fmt.Errorf("%w: the generation has ended", param.ErrUnavailable)
	// ErrFollow tells a client to ask a lone server for its generation, with OpPlan.
	ErrFollow = fmt.Errorf("%w: this server has generations, and the client names none", param.ErrUnavailable)
)

// kinds numbers the kinds of error. An error of no kind goes as the first.
var kinds = []error{
	0: param.ErrUnavailable, 1: param.ErrInvalid, 2: param.ErrShape, 3: param.ErrRange, 4: param.ErrNonFinite,
	5: param.ErrStep, 6: param.ErrConflict, 7: param.ErrNotFound, 8: param.ErrLimit, 9: param.ErrCorrupt,
	10: param.ErrUnsupported, 11: param.ErrType, 12: param.ErrDenied, 13: param.ErrProtocol, 14: ErrFenced, 15: ErrFollow,
}

// IsVerdict reports whether an error is of one of our kinds: something that one
// side has decided, as opposed to the network's failing. Trying again cannot cure it.
func IsVerdict(err error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

const maxErrorBytes = 8 << 10

// EncodeError returns the payload for an error: its kind, then its text.
func EncodeError(err error) []byte {
	number := max(0, slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }))
	for narrower, kind := range kinds {
		if errors.Is(kind, kinds[number]) && errors.Is(err, kind) {
			number = narrower
		}
	}
	return append([]byte{byte(number)}, Printable(err.Error(), maxErrorBytes)...)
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
