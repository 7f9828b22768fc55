package plan

import "encoding/json"

// A Member is a live server. One that is restarted, or has lost its lease, is a new one.
type Member struct {
	Server
	Spare    bool // it only takes another's place
	Draining bool // it wants to leave
	Report   Report
}

// A Report is what a server has done for a plan.
type Report struct {
	// Generation and Phase are the last that it has carried out: Fencing or Starting.
	Generation uint64
	Phase      Phase
	Restores   uint64 // as in the plan from which it has its contents; 0 if it has none

	// These describe its contents when it was fenced.
	Versions  Versions
	CanRewind bool   // whatever is at the highest version can undo its last step
	Clean     bool   // nothing has changed since the checkpoint Since
	Since     string // empty stands for no parameters

	// Failure is why it could not start. Damaged says that the checkpoint is at fault.
	Failure string
	Damaged bool

	Progress Progress
}

// Versions are those of some blocks and shares of tables.
type Versions struct {
	Any             bool
	Lowest, Highest uint64
}

// Join returns the versions of both.
func (v Versions) Join(w Versions) Versions {
	switch {
	case !v.Any:
		return w
	case !w.Any:
		return v
	}
	return Versions{true, min(v.Lowest, w.Lowest), max(v.Highest, w.Highest)}
}

// Progress is a server's part in an attempt. The zero value is none.
type Progress struct {
	Attempt  uint64
	Stage    Stage           // the last that it has carried out
	Marks    Marks           // after Holding: the furthest of its blocks and shares
	Versions Versions        // after Cutting: what it has pinned
	Written  json.RawMessage // after Writing: its part of the manifest
	Stuck    bool            // a push that the cut needs did not come
	Failure  string
}

// A Duty is what a server has to do next.
type Duty int

// The duties. Each of the first four also ends the server's part in any attempt.
const (
	Rest    Duty = iota
	Discard      // stop serving, free everything, and report nothing
	Fence        // stop serving, and describe the contents
	Restore      // replace the contents with its share of From, and serve
	Resume       // if the job is InStep, rewind to Step; and serve
	Hold         // take in no more pushes, and report their marks
	Cut          // take in those up to the attempt's marks; pin each part there, and unless it is to Stay let it go on
	Write        // write what is pinned
	Release      // drop the hold and the pins, and report no progress
)

// Duty returns what a member has to do for the plan.
func (p *Plan) Duty(id string, r *Report) Duty {
	listed, done, a := p.Place(id) >= 0, &r.Progress, p.Attempt
	switch {
	case !listed && r.Generation != 0:
		return Discard
	case !listed:
		return Rest
	case p.Phase == Fencing && r.Generation != p.Generation:
		return Fence
	case p.Phase == Fencing:
		return Rest
	case !r.has(p.Generation, Starting) && r.Restores != p.Restores:
		return Restore
	case !r.has(p.Generation, Starting):
		return Resume
	case done.Attempt != 0 && (a == nil || a.Number != done.Attempt):
		return Release
	case a == nil || done.Stage >= min(a.Stage, Writing) || done.Stuck || done.Failure != "":
		return Rest
	}
	return [...]Duty{Holding: Hold, Cutting: Cut, Writing: Write}[done.Stage+1]
}

func (r *Report) has(generation uint64, phase Phase) bool {
	return r.Generation == generation && r.Phase == phase
}
