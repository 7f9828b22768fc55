package cluster

import (
	"context"
	"time"
)

// A backend keeps one job's keys. Calls go on through an outage until their
// context ends, so a call may be carried out more than once, and even after it
// has returned.
type backend interface {
	// follow tells f of the keys under boardKeys, until ctx ends or it is refused.
	follow(ctx context.Context, f follower) error
	commit(ctx context.Context, t transaction) (result, error)
	// grant returns a lease that lasts at least so long after each renewal.
	grant(ctx context.Context, duration time.Duration) (leaseID, error)
	renew(ctx context.Context, id leaseID) error
	// revoke ends a lease, and removes its keys.
	revoke(ctx context.Context, id leaseID) error
	close()
}

// A follower hears from one goroutine at a time.
type follower interface {
	// replace gives all the keys, at first and after each interruption.
	replace(revision int64, all []entry)
	// change gives whole transactions.
	change(revision int64, some []entry)
	interrupted(why error)
}

type leaseID int64

// An entry is a key with its value, which is nil if the key is removed.
type entry struct {
	key               string
	value             []byte
	lease             leaseID
	created, modified int64 // revisions; 0 for a key that does not exist
}

// A transaction makes its changes if every condition holds, and otherwise reads.
type transaction struct {
	created, modified map[string]int64 // the conditions
	changes           []entry
	reads             []string
}

type result struct {
	done     bool
	revision int64
	read     map[string]entry // those that exist
}
