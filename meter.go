package gradmesh

import "time"

// An activity is what a goroutine is blocked in the client for.
type activity int

const (
	pushing activity = iota
	pulling
	waiting // for other workers
	activities
)

// A meter shares out the time during which some goroutine is blocked. Times are
// counted from its epoch.
type meter struct {
	epoch   time.Time
	blocked int
	// While blocked is above 0, the time that has yet to be shared out is as
	// long as that from settled until now.
	settled time.Duration
	spent   [activities]time.Duration
}

// block starts a goroutine's wait, and returns the time.
func (m *meter) block() time.Duration {
	now := time.Since(m.epoch)
	if m.blocked++; m.blocked == 1 {
		m.settled = now
	}
	return now
}

// unblock ends a wait, of which some may have been for other workers. It is
// charged what no other wait has been, up to its own length unless it is the last.
func (m *meter) unblock(since time.Duration, a activity, waited time.Duration) {
	now := time.Since(m.epoch)
	share := now - m.settled
	if m.blocked--; m.blocked > 0 {
		share = min(share, now-since)
	}
	m.settled += share
	waited = min(waited, share)
	m.spent[waiting] += waited
	m.spent[a] += share - waited
}
