package simulation

import (
	"slices"

	"github.com/gradmesh/gradmesh/internal/plan"
)

// lease is the most turns for which a silent member stays one.
const lease = 300

// scheduleFaults spreads some over the run. A third come soon after another, in its recovery.
func (w *world) scheduleFaults() {
	at := 0
	for range w.rand.IntN(8) {
		if at += w.rand.IntN(lease); w.rand.IntN(3) > 0 {
			at = w.rand.IntN(6000 + 200*w.lag)
		}
		w.later[at] = append(w.later[at], w.fault)
	}
}

func (w *world) fault() {
	v := w.newest()
	a := w.actors[w.rand.IntN(len(w.actors))]
	p, role := a.base(), "worker"
	s, isServer := a.(*server)
	switch {
	case p.dead || !v.has(p.id):
		return
	case isServer && v.servers[0].ID == p.id:
		role = "steward"
	case isServer:
		role = "server"
	case v.workers[0] == p.id:
		role = "leader"
	}
	expire := func() {
		if w.evict(p.id); isServer {
			w.serversLost++
		}
		w.replace(isServer)
	}
	var kind string
	switch silence := w.rand.IntN(4 * lease); w.rand.IntN(8) {
	case 0, 1, 2:
		kind, p.dead = "kill", true
		w.withinLease(expire)
		w.noteMoment(v)
	case 3, 4:
		if kind, p.pausedUntil = "pause", w.now+silence; silence > lease {
			kind = "pause past the lease"
			w.withinLease(expire)
		}
	case 5:
		if kind, p.cutOffUntil = "partition", w.now+silence; silence > lease {
			w.withinLease(expire)
		}
	case 6:
		if kind = "join"; isServer {
			w.startServer(w.rand.IntN(3) == 0)
		} else {
			w.startWorker()
		}
	case 7:
		if !isServer {
			w.damage(v)
			return
		}
		kind, s.record.Draining = "drain", true
		w.withinLease(func() { w.startServer(true) })
	}
	w.fired[kind+": "+role]++
}

// replace starts another process, sometimes; and always if none would be left.
func (w *world) replace(isServer bool) {
	switch v, anyway := w.newest(), w.rand.IntN(2) == 0; {
	case isServer && (anyway || !slices.ContainsFunc(v.servers, func(m plan.Member) bool { return !m.Draining })):
		w.startServer(false)
	case !isServer && (anyway || len(v.workers) == 0):
		w.startWorker()
	}
}

// damage spoils the newest checkpoint, once, if there is one to fall back on.
func (w *world) damage(v *view) {
	for _, s := range w.vault {
		if s.damaged {
			return
		}
	}
	if len(v.plan.Checkpoints) > 1 {
		w.vault[v.plan.Newest().Name].damaged = true
		w.serversLost++ // a move that meets it costs as much
		w.fired["damaged checkpoint"]++
	}
}

func (w *world) noteMoment(v *view) {
	if v.plan.Attempt != nil {
		w.fired["death in a checkpoint"]++
	} else if v.plan.Phase != plan.Running && v.plan.Restores > 0 {
		w.fired["death in a recovery"]++
	}
}
