package pserver_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

const (
	// patient is the Timeout of a test in which nothing should time out, and
	// hasty that of one which waits for it.
	patient = 30 * time.Second
	hasty   = time.Second

	// A tensor of so many int64 has three blocks, and so lies on both of two servers.
	threeBlocks = 2*(256<<10)/8 + 100
)

var (
	modes = []gradmesh.Consistency{gradmesh.Sync, gradmesh.Async, gradmesh.Staleness(1)}
	add   = optim.Config{Rule: optim.Add}
)

func TestMain(m *testing.M) {
	os.Unsetenv("GRADMESH_TOKEN")
	os.Unsetenv("GRADMESH_TOKEN_FILE")
	m.Run()
}

// A cluster is some servers as a client reaches them.
type cluster struct {
	t         *testing.T
	ctx       context.Context // turns a hang into a failure
	addresses []string
	tls       *tls.Config // with which to read the status
}

func newCluster(t *testing.T, servers int, o pserver.Options) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patient)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx}
	for range servers {
		c.start("127.0.0.1:0", o)
	}
	return c
}

// start runs a server, which is a new member unless it takes an old one's address.
func (c *cluster) start(address string, o pserver.Options) *pserver.Server {
	s, err := pserver.Listen(address, o)
	check(c.t, err)
	c.t.Cleanup(func() { s.Close() })
	if !slices.Contains(c.addresses, s.Addr()) {
		c.addresses = append(c.addresses, s.Addr())
	}
	return s
}

// behindProxies returns another way to the same servers.
func (c *cluster) behindProxies(next func(server int) func() fault) (*cluster, []*proxy) {
	way := &cluster{t: c.t, ctx: c.ctx}
	var proxies []*proxy
	for i, address := range c.addresses {
		var faults func() fault
		if next != nil {
			faults = next(i)
		}
		p := newProxy(c.t, address, faults)
		proxies, way.addresses = append(proxies, p), append(way.addresses, p.address)
	}
	return way, proxies
}

func (c *cluster) target() string { return strings.Join(c.addresses, ",") }

func (c *cluster) open(o gradmesh.Options) *gradmesh.Client {
	c.t.Helper()
	o.Timeout = cmp.Or(o.Timeout, patient)
	client, err := gradmesh.Open(c.ctx, c.target(), o)
	check(c.t, err)
	c.t.Cleanup(func() { client.Close() })
	return client
}

// group opens a client for each rank.
func (c *cluster) group(o gradmesh.Options) []*gradmesh.Client {
	c.t.Helper()
	clients := make([]*gradmesh.Client, o.Workers)
	for o.Rank = range clients {
		clients[o.Rank] = c.open(o)
	}
	return clients
}

// counter declares a tensor that adds up what it is pushed.
func (c *cluster) counter(client *gradmesh.Client, name string, size int) *gradmesh.TensorOf[int64] {
	c.t.Helper()
	tensor, err := gradmesh.DeclareTensor(c.ctx, client, name, gradmesh.TensorSpecOf[int64]{Shape: []int{size}, Optimizer: add})
	check(c.t, err)
	return tensor
}

// tally declares a table that adds up what it is pushed.
func (c *cluster) tally(client *gradmesh.Client, name string, dim int) *gradmesh.Table {
	c.t.Helper()
	table, err := client.Table(c.ctx, name, gradmesh.TableSpec{Dim: dim, Optimizer: add})
	check(c.t, err)
	return table
}

func (c *cluster) status() gradmesh.Status {
	c.t.Helper()
	s, err := gradmesh.ReadStatus(c.ctx, c.target(), gradmesh.Options{Timeout: patient, TLS: c.tls})
	check(c.t, err)
	return s
}

// total adds up one figure over the servers.
func (c *cluster) total(of func(gradmesh.ServerStatus) int64) (sum int64) {
	c.t.Helper()
	for _, s := range c.status().Servers {
		sum += of(s)
	}
	return sum
}

// await returns once a figure is above 0 on some server.
func (c *cluster) await(of func(gradmesh.ServerStatus) int64) {
	c.t.Helper()
	for sum := int64(0); sum == 0; {
		sum = c.total(of)
	}
}

// awaitWaiting returns once a server has held a request that waits for another worker.
func (c *cluster) awaitWaiting() {
	c.t.Helper()
	c.await(func(s gradmesh.ServerStatus) int64 { return int64(s.Waiting) })
}

// wantTensor requires every value of a tensor to be want.
func wantTensor[T gradmesh.Number](c *cluster, tensor *gradmesh.TensorOf[T], want T) {
	c.t.Helper()
	values := make([]T, tensor.Shape()[0])
	check(c.t, tensor.Pull(c.ctx, values))
	wantAll(c.t, tensor.Name(), values, want)
}

func (c *cluster) wantRows(table *gradmesh.Table, ids []gradmesh.ID, want float32) {
	c.t.Helper()
	values := make([]float32, len(ids)*table.Dim())
	check(c.t, table.Pull(c.ctx, values, ids))
	wantAll(c.t, table.Name(), values, want)
}

func wantAll[T gradmesh.Number](t *testing.T, name string, values []T, want T) {
	t.Helper()
	if i := slices.IndexFunc(values, func(v T) bool { return v != want }); i >= 0 {
		t.Errorf("%s[%d] is %v, want %v", name, i, values[i], want)
	}
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// wantError requires an error of a kind, with some words in it.
func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		t.Errorf("got %v; want %v with %q", err, kind, words)
	}
}

// together runs fn(0) to fn(n-1) side by side, and returns their errors.
func together(n int, fn func(i int) error) []error {
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = fn(i) })
	}
	all.Wait()
	return errs
}

// each maps clients to their handles of a parameter.
func each[P any](clients []*gradmesh.Client, declare func(*gradmesh.Client, string, int) P, name string, size int) []P {
	handles := make([]P, len(clients))
	for i, client := range clients {
		handles[i] = declare(client, name, size)
	}
	return handles
}

func filled[T any](n int, value T) []T { return slices.Repeat([]T{value}, n) }

// idRange returns the ids [from, to).
func idRange(from, to int) (ids []gradmesh.ID) {
	for id := from; id < to; id++ {
		ids = append(ids, gradmesh.ID(id))
	}
	return ids
}

// inEveryMode runs a test once for each consistency.
func inEveryMode(t *testing.T, test func(*testing.T, gradmesh.Consistency)) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}

// allAtOnce runs tests that mostly wait for a time-out. t.Parallel would run only one for each core.
func allAtOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
