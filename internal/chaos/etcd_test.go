//go:build chaos && linux

package chaos

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd/etcdtest"
)

// startEtcd gives each member a host.
func (l *lab) startEtcd(t *testing.T) {
	o := etcdtest.Options{
		Dir:    t.TempDir(),
		Flags:  []string{"--auto-compaction-retention", "10s", "--snapshot-count", "5000"},
		Within: func(i int, start func() error) error { return l.etcdHosts[i].within(start) },
	}
	for i := range etcdtest.Members {
		h, err := newHost(etcdHosts)
		check(t, err)
		t.Cleanup(h.close)
		l.etcdHosts[i], o.Clients[i], o.Peers[i] = h, h.address+":2379", h.address+":2380"
	}
	var err error
	l.etcd, err = etcdtest.Start(o)
	check(t, err)
	t.Cleanup(func() {
		l.etcd.Close()
		if files, _ := filepath.Glob(filepath.Join(o.Dir, "*.log")); t.Failed() || *keepAll {
			check(t, os.MkdirAll(*logs, 0o755))
			for _, path := range files {
				text, err := os.ReadFile(path)
				check(t, err)
				check(t, os.WriteFile(filepath.Join(*logs, "etcd-"+filepath.Base(path)), text, 0o644))
			}
		}
	})
}

// harmEtcd hits every job that runs meanwhile. Half the time it starts with etcd's leader.
func (r *run) harmEtcd(members int, harm func(member int) (mend func())) bool {
	r.etcdTurn.Lock()
	defer r.etcdTurn.Unlock()
	leader, err := r.etcd.Leader()
	check(r.T, err)
	first := leader + r.random.IntN(2)
	for i := range members {
		victim := (first + i) % etcdtest.Members
		r.note("harming member %d of etcd, whose leader is %d", victim, leader)
		defer harm(victim)()
	}
	hit := !r.over()
	r.within(time.Duration(500+r.random.IntN(3000))*time.Millisecond, func(*cluster.View) bool { return false })
	r.note("mending etcd")
	return hit
}

func (r *run) killEtcd(i int) func() {
	r.etcd.Kill(i)
	return func() { check(r.T, r.etcd.Revive(i)) }
}

func (r *run) pauseEtcd(i int) func() {
	check(r.T, r.etcd.Signal(i, syscall.SIGSTOP))
	return func() { check(r.T, r.etcd.Signal(i, syscall.SIGCONT)) }
}

// partitionEtcd cuts a member off from the other two, and perhaps from its clients.
func (r *run) partitionEtcd(i int) func() {
	return r.cut(between(r.etcdHosts[i].address, []string{etcdHosts, allHosts}[r.random.IntN(2)])...)
}
