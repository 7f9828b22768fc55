package wire

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/status"
)

// The values of Team.Staleness that are not a bound.
const (
	Sync  = -1
	Async = -2
)

// A Team is the settings on which the workers of a group must agree.
type Team struct {
	Workers   int `json:"workers"`
	Lanes     int `json:"lanes"`
	Staleness int `json:"staleness"`
}

func (t Team) String() string {
	switch t.Staleness {
	case Sync:
		return fmt.Sprintf("%d workers with %d lanes under sync", t.Workers, t.Lanes)
	case Async:
		return fmt.Sprintf("%d workers under async", t.Workers)
	}
	return fmt.Sprintf("%d workers under staleness:%d", t.Workers, t.Staleness)
}

// Hello starts a session, or takes it up again on a new connection.
type Hello struct {
	Session string `json:"session"` // random
	Resume  bool   `json:"resume"`  // the server has answered a Hello of this session before
	Name    string `json:"name"`
	// Server is this server's place among the client's Servers. A client of no
	// servers only asks for the status.
	Server  int `json:"server"`
	Servers int `json:"servers"`
	// Generation is 0 from a client with a plain list of servers.
	Generation uint64 `json:"generation,omitempty"`
	// Client is random, and the same on all servers.
	Client string `json:"client,omitempty"`

	Team    Team          `json:"team"`
	Rank    int           `json:"rank"`
	MaxAge  uint64        `json:"max_age"`
	Timeout time.Duration `json:"timeout"`
	// Gone is from the last generation's Farewell. Those ranks count as left, unless they have joined.
	Gone []int `json:"gone,omitempty"`
}

// A Farewell is the payload of a server's last Beat before a fence's verdict, if it has anything to say.
type Farewell struct {
	Gone []int `json:"gone"` // the ranks that have left the group, and closed
}

// BeatInterval returns how often each side of a session shows that it is alive.
// After half the time-out without a sign, either gives the connection up.
func BeatInterval(timeout time.Duration) time.Duration {
	return min(max(timeout/8, time.Millisecond), time.Second)
}

// A Pulse is what a client says of itself.
type Pulse struct {
	Busy   bool          `json:"busy"` // its program has started a call since the last pulse
	Worker status.Worker `json:"worker"`
}

// Bye ends a session.
type Bye struct {
	Pulse
	Lost bool `json:"lost,omitempty"` // it is not leaving as a worker that has finished
}

// A Claim asks the first server for the right to create, save or load parameters,
// which one client has at a time. It is answered by a Grant, once that right is
// free or the claim has become needless.
type Claim struct {
	Init bool   `json:"init,omitempty"` // needless once some client has finished initialising
	Name string `json:"name,omitempty"` // needless once this parameter exists
	Task string `json:"task,omitempty"` // whose last Note the Grant is to have
}

// A Grant answers a Claim.
type Grant struct {
	Ticket    uint64 `json:"ticket"`    // 0 if needless; else higher than any before
	Abandoned uint64 `json:"abandoned"` // the last ticket whose holder was lost, if any

	Last *Note `json:"last,omitempty"`
	// Fellow says that the client who left Last is still connected, or is in this one's group.
	Fellow bool `json:"fellow,omitempty"`
}

// A Note is what a client that has saved or loaded leaves for the next to ask.
type Note struct {
	Ticket   uint64   `json:"ticket"`
	Contents string   `json:"contents"` // of the model's manifest
	Changes  []uint64 `json:"changes"`  // each server's, at the time
}

// Create makes a server's share of a parameter, in place of any from an earlier
// ticket. It is answered by a Found.
type Create struct {
	Ticket uint64       `json:"ticket"`
	Record param.Record `json:"record"`
}

// Drop removes a parameter that was created under a ticket; with no name, all.
type Drop struct {
	Ticket uint64 `json:"ticket"`
	Name   string `json:"name,omitempty"`
}

// Release ends a claim. With a ticket it publishes the parameters created under
// that; without, it gives up whatever the session has claimed.
type Release struct {
	Ticket uint64          `json:"ticket"`
	Init   bool            `json:"init,omitempty"`
	Notes  map[string]Note `json:"notes,omitempty"` // by task
}

// Find asks for a parameter. While another client is creating parameters, the
// answer waits for that one.
type Find struct {
	Name string `json:"name"`
}

// Found describes a server's share of a parameter.
type Found struct {
	Handle uint32       `json:"handle"`
	Ticket uint64       `json:"ticket"`
	Record param.Record `json:"record"` // with the highest version among the server's blocks
}

// Leave takes a worker out of its group's steps.
type Leave struct {
	Wait bool `json:"wait,omitempty"` // answer once all have left
}

// Await asks for the Standing of a generation above After, once one is running.
// After counts as 0 if Start is set, and is not the server's.
type Await struct {
	After uint64 `json:"after"`
	Start string `json:"start,omitempty"`
}

// Standing describes a running generation.
type Standing struct {
	Generation uint64 `json:"generation"`
	Losses     uint64 `json:"losses"` // rises whenever a step may have been undone
	// Restored says that the servers last started from a checkpoint, which Step and Meta describe.
	Restored bool            `json:"restored,omitempty"`
	Step     uint64          `json:"step"`
	Meta     json.RawMessage `json:"meta,omitempty"`
	// Start is random for each run of a lone server, whose counts begin anew.
	Start string `json:"start,omitempty"`
}

// Checkpoint asks for one.
type Checkpoint struct {
	ID   string          `json:"id"` // random
	Meta json.RawMessage `json:"meta,omitempty"`
	// Changes are each server's, just before. Requests that agree in these and in Meta share one checkpoint.
	Changes []uint64 `json:"changes,omitempty"`
}

// Marshal encodes a message.
func Marshal(message any) []byte {
	text, err := json.Marshal(message)
	if err != nil {
		panic("gradmesh: " + err.Error()) // its numbers have been checked
	}
	return text
}

// Unmarshal decodes a message.
func Unmarshal(payload []byte, message any) error {
	if err := json.Unmarshal(payload, message); err != nil {
		return fmt.Errorf("%w: %w", param.ErrProtocol, err)
	}
	return nil
}
