//go:build chaos && linux

package chaos

import (
	"slices"
	"syscall"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/plan"
)

// A fault kills at most two workers, and undoes whatever else it has done before
// it returns. It reports whether it has really happened, to a job still running.
type fault struct {
	name   string
	weight int // how often it is drawn
	inject func(*run) bool
}

// A role is what makes a member a victim.
type role string

const (
	aWorker    role = "a worker" // that is not the leader
	theLeader  role = "the leader"
	aServer    role = "a server" // with shards, that is not the steward
	theSteward role = "the steward"
)

var roles = []role{aWorker, theLeader, aServer, theSteward}

func (o role) isServer() bool { return o == aServer || o == theSteward }

// allFaults starts with those that `make test` picks by their place.
func allFaults() []fault {
	faults := []fault{
		{"death between the pushes to two servers", 6, (*run).tearStep},
		{"death during a checkpoint", 6, (*run).killDuringCheckpoint},
		{"death during recovery", 6, (*run).killDuringRecovery},
		{"a paused server wakes after it was replaced", 4, (*run).wakeReplacedServer},
		{"etcd loses its quorum", 1, func(r *run) bool { return r.harmEtcd(2, r.killEtcd) }},
	}
	for _, verb := range []struct {
		name string
		do   func(*run, role, *member) bool
	}{{"kill ", (*run).killAndTime}, {"partition ", (*run).partition}, {"pause ", (*run).pause}, {"drain ", (*run).drain}} {
		for _, o := range roles {
			faults = append(faults, fault{verb.name + string(o), 4, func(r *run) bool {
				m := r.victim(o)
				return m != nil && verb.do(r, o, m)
			}})
		}
	}
	join := func(name string, args ...string) func(*run) bool {
		return func(r *run) bool { return r.join(name, args...) }
	}
	return append(faults,
		fault{"a worker joins", 4, join("worker")},
		fault{"a server joins", 4, join("pserver")},
		fault{"a spare joins", 2, join("pserver", "--spare")},
		fault{"kill a member of etcd", 1, func(r *run) bool { return r.harmEtcd(1, r.killEtcd) }},
		fault{"pause a member of etcd", 1, func(r *run) bool { return r.harmEtcd(1, r.pauseEtcd) }},
		fault{"partition a member of etcd", 1, func(r *run) bool { return r.harmEtcd(1, r.partitionEtcd) }},
	)
}

// present returns the servers or the workers that have not been sent away.
func (r *run) present(servers bool) []*member {
	return slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.departed || m.isServer() != servers })
}

func (r *run) inRole(o role, v *cluster.View) []*member {
	return slices.DeleteFunc(r.present(o.isServer()), func(m *member) bool {
		id := m.id(v)
		if id == "" {
			return true
		} else if !o.isServer() {
			return (id == v.Workers[0].ID) != (o == theLeader)
		}
		return (id == v.Servers[0].ID) != (o == theSteward) || o == aServer && v.Plan.Place(id) < 0
	})
}

// victim draws a member, after adding one if nobody could have the role. It returns nil if the job ends first.
func (r *run) victim(o role) *member {
	others := slices.DeleteFunc(r.present(o.isServer()), func(m *member) bool { return m.spare && !m.holdsShards(r.board.View()) })
	if len(others) < 2 && (o == aWorker || o == aServer) {
		if r.join(kindOf(o.isServer())) {
			r.progress() // a seat is not yet work
		}
	}
	var found []*member
	// A spare that has become the steward leaves no other role to the only server.
	if !r.within(2*stuckAfter, func(v *cluster.View) bool { found = r.inRole(o, v); return len(found) > 0 }) {
		return nil
	}
	return found[r.random.IntN(len(found))]
}

func (r *run) anyVictim() *member { return r.victim(roles[r.random.IntN(len(roles))]) }

func kindOf(servers bool) string {
	if servers {
		return "pserver"
	}
	return "worker"
}

// replace does what a scheduler might, and must if nobody of the kind is left.
func (r *run) replace(m *member) {
	if r.coin() || len(r.present(m.isServer())) == 0 {
		r.launch(kindOf(m.isServer()))
	}
}

// kill returns once the process is dead.
func (r *run) kill(m *member) bool {
	m.departed = true
	m.excuse.Store(-1)
	hit := m.signal(syscall.SIGKILL)
	r.awaitExit(m)
	return hit && !r.over()
}

// evict does what a dead member's parent would, so that nobody waits for its lease.
func (r *run) evict(m *member) {
	if id := m.id(r.board.View()); id != "" {
		r.note("%s is evicted", m.name)
		check(r.T, r.board.Evict(r.ctx, id))
	}
}

// hold lets a fault last for a moment, or until it has had an effect.
func (r *run) hold(effect func(*cluster.View) bool) {
	if brief := time.Duration(50+r.random.IntN(600)) * time.Millisecond; r.coin() {
		r.within(brief, effect)
	} else if r.within(stuckAfter+lease, effect) {
		r.within(brief, func(*cluster.View) bool { return false })
	}
}

func unseated(m *member) func(*cluster.View) bool {
	return func(v *cluster.View) bool { return m.id(v) == "" }
}

func (r *run) pause(_ role, m *member) bool {
	hit := m.signal(syscall.SIGSTOP) && !r.over()
	r.hold(unseated(m))
	m.signal(syscall.SIGCONT)
	return hit
}

func (r *run) cut(routes ...route) (heal func()) {
	r.note("dropping %v", routes)
	undo, err := drop(routes...)
	check(r.T, err)
	return func() {
		check(r.T, undo())
		r.note("healed")
	}
}

// partition cuts a member off from everything, from etcd, from the job's hosts, or from one of them.
func (r *run) partition(o role, m *member) bool {
	peers := slices.Concat(r.present(!o.isServer()), r.inRole(theLeader, r.board.View()))
	peers = slices.DeleteFunc(peers, func(p *member) bool { return p == m })
	from := []string{allHosts, etcdHosts, jobHosts, peers[r.random.IntN(len(peers))].host.address}[r.random.IntN(4)]
	routes := between(m.host.address, from)
	if way := r.random.IntN(6); way < 2 {
		routes = routes[way : way+1]
	}
	defer r.cut(routes...)()
	generation, hit := r.board.View().Plan.Generation, !r.over()
	r.hold(func(v *cluster.View) bool { return m.id(v) == "" || v.Plan.Generation > generation })
	return hit
}

func (r *run) drain(_ role, m *member) bool {
	m.departed = true
	if r.replace(m); !r.await("somebody to take over", func(v *cluster.View) bool {
		return slices.ContainsFunc(r.present(m.isServer()), func(other *member) bool { return other.id(v) != "" })
	}) {
		return false
	}
	if m.command == "train" { // it has not finished what it was asked to do
		m.excuse.Store(1)
	}
	m.signal(syscall.SIGTERM)
	r.awaitExit(m)
	return !r.over()
}

func isRunning(v *cluster.View) bool { return v.Plan.Phase == plan.Running }
