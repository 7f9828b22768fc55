package param

import "errors"

// The kinds of error. Package gradmesh documents them.
var (
	ErrInvalid     = errors.New("invalid argument")
	ErrShape       = errors.New("wrong shape")
	ErrRange       = errors.New("id out of range")
	ErrNonFinite   = errors.New("not finite")
	ErrStep        = errors.New("wrong step")
	ErrConflict    = errors.New("conflict")
	ErrNotFound    = errors.New("not found")
	ErrLimit       = errors.New("over a limit")
	ErrCorrupt     = errors.New("damaged model")
	ErrUnsupported = errors.New("unsupported")
	ErrClosed      = errors.New("client is closed")
	ErrType        = errors.New("wrong type")
	ErrDenied      = errors.New("access denied")
	ErrProtocol    = errors.New("protocol violation")
	ErrUnavailable = errors.New("unavailable")
)
