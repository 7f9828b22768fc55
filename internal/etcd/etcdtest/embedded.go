package etcdtest

import (
	"sync"
	"testing"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/etcd"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// shared is the etcd of all the tests that are using one.
var shared struct {
	sync.Mutex
	server *etcd.Server
	users  int
}

// URL returns that of a new job, on an embedded etcd that lasts as long as the test.
func URL(t testing.TB) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		var err error
		if shared.server, err = etcd.Start("127.0.0.1:0", wire.Security{}); err != nil {
			t.Fatal(err)
		}
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.users--; shared.users == 0 {
			if err := shared.server.Close(); err != nil {
				t.Error(err)
			}
		}
	})
	return shared.server.URL(cluster.NewID())
}
