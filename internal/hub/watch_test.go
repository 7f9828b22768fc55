package hub

import (
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/wire"
)

// A forked child keeps its dead parent's socket open, and says nothing on it.
func TestTheTimeoutOfASilentClientRunsFromItsLastWord(t *testing.T) {
	const timeout = 400 * time.Millisecond
	h, target := serve(t, 0)
	c := &rawClient{Conn: wire.NewConn(must(wire.Dial(ctx, target, wire.Security{})), new(wire.Traffic))}
	defer c.Close()
	must(c.askJSON(wire.OpHello, wire.Hello{Session: "dead", Servers: 1, Team: wire.Team{Workers: 2, Lanes: 2, Staleness: wire.Sync}, Timeout: timeout}))
	until(t, "it is lost", func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return len(h.departed) > 0
	})
	if s := h.departed[0]; !s.isLost() || s.cutAt-s.heardAt < timeout/2 {
		t.Errorf("it was cut at %v, and counts as heard at %v", s.cutAt, s.heardAt)
	}
}
