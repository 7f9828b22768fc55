//go:build standalone

package cluster_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd/etcdtest"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/internal/wire"
)

const (
	password = "correct horse"
	root     = "--user=root:battery staple"
)

func file(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

// standalone starts an etcd with mutual TLS and a user, whose tokens last a second.
func standalone(t *testing.T) *etcdtest.Etcd {
	authority := testnet.NewAuthority()
	cert, key := authority.Issue()
	o := etcdtest.Options{
		Dir: t.TempDir(), Cert: file(t, cert), Key: file(t, key), CA: file(t, authority.PEM()),
		Flags: []string{"--bcrypt-cost", "4", "--auth-token-ttl", "1", "--heartbeat-interval", "50", "--election-timeout", "500"},
	}
	for i := range etcdtest.Members {
		o.Clients[i], o.Peers[i] = testnet.Reserve(t), testnet.Reserve(t)
	}
	e, err := etcdtest.Start(o)
	check(t, err)
	t.Cleanup(e.Close)
	for _, args := range [][]string{
		{"role", "add", "gradmesh"},
		{"role", "grant-permission", "gradmesh", "--prefix", "readwrite", "/gradmesh/"},
		{"user", "add", "gradmesh:" + password},
		{"user", "grant-role", "gradmesh", "gradmesh"},
		{"user", "add", "guest:" + password},
		{"user", "add", strings.TrimPrefix(root, "--user=")},
		{"auth", "enable"},
	} {
		_, err := e.Control(args...)
		check(t, err)
	}
	for name, value := range map[string]string{
		"USER": "gradmesh", "PASSWORD": "", "PASSWORD_FILE": file(t, []byte(password+"\n")), "CA": o.CA, "CERT": o.Cert, "KEY": o.Key,
	} {
		t.Setenv("GRADMESH_ETCD_"+name, value)
	}
	return e
}

func TestStandaloneEtcd(t *testing.T) {
	e := standalone(t)
	conform(t, separate(e.URL))
	t.Run("refusals name their cause", func(t *testing.T) { refusalsNameTheirCause(t, e) })
	t.Run("any one member may fail", func(t *testing.T) { anyOneMemberMayFail(t, e) })
	t.Run("seats outlast a loss of all members", func(t *testing.T) { seatsOutlastOutage(t, e) })
}

func refusalsNameTheirCause(t *testing.T, e *etcdtest.Etcd) {
	for _, c := range []struct {
		changes map[string]string
		cause   string
	}{
		{map[string]string{"PASSWORD": "wrong"}, "wrong password"},
		{map[string]string{"USER": "", "PASSWORD_FILE": ""}, "GRADMESH_ETCD_USER"},
		{map[string]string{"USER": "guest"}, "permission"},
		{map[string]string{"CA": file(t, testnet.NewAuthority().PEM())}, "unknown authority"},
		{map[string]string{"CERT": "", "KEY": ""}, "certificate"},
		{map[string]string{"CA": "", "CERT": "", "KEY": ""}, "GRADMESH_ETCD_CA"},
	} {
		t.Run(c.cause, func(t *testing.T) {
			for name, value := range c.changes {
				t.Setenv("GRADMESH_ETCD_"+name, value)
			}
			// Hanging up is no verdict, so Open tries for as long as it may.
			kind, timeout := param.ErrDenied, patience
			if c.cause == "GRADMESH_ETCD_CA" {
				kind, timeout = param.ErrUnavailable, 2*time.Second
			}
			_, err := cluster.Open(t.Context(), e.URL("job"), wire.Security{}, timeout)
			wantError(t, err, kind, "etcd at 127.0.0.1:", c.cause)
		})
	}
}

// startingAt opens a board that prefers one member.
func startingAt(t *testing.T, e *etcdtest.Etcd, job string, first int) *cluster.Board {
	return open(t, cluster.URL{Endpoints: append(e.Clients[first:len(e.Clients):len(e.Clients)], e.Clients[:first]...), Job: job}.String())
}

func anyOneMemberMayFail(t *testing.T, e *etcdtest.Etcd) {
	pause := func(i int) func() error {
		check(t, e.Signal(i, syscall.SIGSTOP))
		return func() error { return e.Signal(i, syscall.SIGCONT) }
	}
	kill := func(i int) func() error {
		e.Kill(i)
		return func() error { return e.Revive(i) }
	}
	for _, c := range []struct {
		name       string
		pastLeader int
		fault      func(int) func() error
	}{{"a paused follower", 1, pause}, {"a paused leader", 0, pause}, {"a killed leader", 0, kill}} {
		leader, err := e.Leader()
		check(t, err)
		victim, job := (leader+c.pastLeader)%etcdtest.Members, cluster.NewID()
		writer, watcher := startingAt(t, e, job, victim), startingAt(t, e, job, victim)
		s := join(t, writer, "a", longLease)

		mend, began := c.fault(victim), time.Now()
		check(t, count(limited(t), writer, s))
		v := await(t, watcher, func(v *cluster.View) bool { return v.Regroup > 0 })
		t.Logf("%s held a write and its watcher up for %v", c.name, time.Since(began))
		if check(t, mend()); v.Regroup != 1 || isLost(s) {
			t.Fatalf("after %s: %+v", c.name, v)
		}
	}
}

func seatsOutlastOutage(t *testing.T, e *etcdtest.Etcd) {
	const lease = 5 * time.Second
	_, err := e.Leader()
	check(t, err)
	b := open(t, e.URL("outage"))
	s := join(t, b, "a", lease)
	e.Close()
	ctx, cancel := context.WithTimeout(t.Context(), lease+time.Second)
	defer cancel()
	counted := later(func() error { return count(limited(t), b, s) })
	_, err = b.Await(ctx, func(*cluster.View) bool { return isLost(s) })
	wantError(t, err, context.DeadlineExceeded, "unreachable", e.Clients[0], e.Clients[2])
	for i := range etcdtest.Members {
		check(t, e.Revive(i))
	}
	if check(t, <-counted); isLost(s) || b.View().Regroup != 1 {
		t.Fatalf("after the outage: %+v", b.View())
	}
}
