package pserver_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/pserver"
)

// bystander keeps a client of its own pushing and pulling until it is stopped,
// and requires that nothing disturbs it.
func (c *cluster) bystander(o gradmesh.Options) (stop func()) {
	n := c.counter(c.open(o), "bystander", 1)
	ending, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for want, last := int64(1), false; !last; want++ {
			select {
			case <-ending:
				last = true
			default:
			}
			value := []int64{1}
			if err := n.PushPull(c.ctx, value, value); err != nil || value[0] != want {
				c.t.Errorf("the bystander got %d, %v; want %d", value[0], err, want)
				return
			}
		}
	}()
	return func() {
		close(ending)
		<-ended
	}
}

func TestABadPushFailsItsStepForAllInItAndNobodyElse(t *testing.T) {
	const size, workers = 2 * threeBlocks, 3 // as many bytes in float32
	nan := filled[float32](size, 1)
	nan[size-1] = float32(math.NaN())
	inEveryMode(t, func(t *testing.T, mode gradmesh.Consistency) {
		c := newCluster(t, 2, pserver.Options{})
		defer c.bystander(gradmesh.Options{})()
		clients := c.group(gradmesh.Options{Workers: workers, Consistency: mode})
		tensors := each(clients, func(client *gradmesh.Client, name string, size int) *gradmesh.Tensor {
			w, err := client.Tensor(c.ctx, name, gradmesh.TensorSpec{Shape: []int{size}, Optimizer: add})
			check(t, err)
			return w
		}, "w", size)
		tables, ids := each(clients, c.tally, "rows", 2*256), idRange(0, 256)
		good := filled[float32](size, 1)
		step := func(culprit int, bad []float32) []error {
			return together(2*workers, func(i int) error {
				rank, values := i/2, good
				if rank == culprit {
					values = bad
				}
				if i%2 == 0 {
					return tensors[rank].Push(c.ctx, values)
				}
				return tables[rank].Push(c.ctx, ids, values[size-len(ids)*tables[rank].Dim():])
			})
		}

		var applied float32
		for culprit, bad := range []struct {
			values []float32
			kind   error
		}{{nan, gradmesh.ErrNonFinite}, {good[1:], gradmesh.ErrShape}} {
			for i, err := range step(culprit, bad.values) {
				if mode == gradmesh.Sync || i/2 == culprit {
					wantError(t, err, bad.kind, []string{`"w"`, `"rows"`}[i%2])
				} else {
					check(t, err)
				}
			}
			if mode != gradmesh.Sync {
				applied += workers - 1
			}
			check(t, step(-1, nil)...)
			applied += workers
			wantTensor(c, tensors[2], applied)
			c.wantRows(tables[2], ids, applied)
		}
	})
}

// Were a refused push no step, each worker would end up waiting for the other.
func TestARefusedPushLeavesNoWorkerBehind(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	clients := c.group(gradmesh.Options{Workers: 2, Consistency: gradmesh.Staleness(0), Timeout: 3 * hasty})
	tensors := [][]*gradmesh.TensorOf[int64]{each(clients, c.counter, "a", 1), each(clients, c.counter, "b", 1)}
	check(t, together(2, func(rank int) error {
		wantError(t, tensors[rank][rank].Push(c.ctx, nil), gradmesh.ErrShape)
		one := []int64{1}
		return errors.Join(tensors[1-rank][rank].Push(c.ctx, one),
			tensors[0][rank].Push(c.ctx, one), tensors[1][rank].Push(c.ctx, one), clients[rank].WaitForAll(c.ctx))
	})...)
	wantTensor(c, tensors[0][0], 3)
	wantTensor(c, tensors[1][0], 3)
}

// No client can see this coming: each push is finite, and only their sum is not.
func TestASumThatOverflowsFailsItsStep(t *testing.T) {
	c := newCluster(t, 2, pserver.Options{})
	tables, id := each(c.group(gradmesh.Options{Workers: 2}), c.tally, "rows", 1), idRange(0, 1)
	step := func(value float32) []error {
		return together(2, func(rank int) error { return tables[rank].Push(c.ctx, id, []float32{value}) })
	}
	for _, err := range step(math.MaxFloat32) {
		wantError(t, err, gradmesh.ErrNonFinite, `"rows"`)
	}
	check(t, step(1)...)
	c.wantRows(tables[0], id, 2)
}

func TestStrangersDisturbNobody(t *testing.T) {
	const token = "the token of this test"
	c := newCluster(t, 1, pserver.Options{Token: token})
	defer c.bystander(gradmesh.Options{Token: token})()

	mute, err := net.Dial("tcp", c.target())
	check(t, err)
	defer mute.Close()
	for _, wrong := range []gradmesh.Options{{}, {Token: "not " + token}, {Token: token, TLS: testnet.NewAuthority().Mutual()}} {
		_, err := gradmesh.Open(c.ctx, c.target(), wrong)
		wantError(t, err, gradmesh.ErrDenied, c.target())
		_, err = gradmesh.ReadStatus(c.ctx, c.target(), wrong)
		wantError(t, err, gradmesh.ErrDenied, c.target())
	}
	c.open(gradmesh.Options{Token: token})
}

// A real client's bytes, up to some point, take the garbage past the handshake and into each frame.
func TestGarbageDisturbsNobody(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	defer c.bystander(gradmesh.Options{})()
	noise := rand.NewChaCha8([32]byte{1})
	for at := int64(0); ; at += 13 {
		garbled := fault{requests: at, replies: noFault.replies, garbage: make([]byte, 4096)}
		_, _ = noise.Read(garbled.garbage)
		way, proxies := c.behindProxies(firstOnly(garbled))
		// Its own fate depends on where the garbage falls.
		if client, err := gradmesh.Open(c.ctx, way.target(), gradmesh.Options{Timeout: patient}); err == nil {
			if table, err := client.Table(c.ctx, fmt.Sprint(at), gradmesh.TableSpec{Dim: 1, Optimizer: add}); err == nil {
				_ = table.Push(c.ctx, idRange(0, 2), []float32{1, 1})
				_ = table.Pull(c.ctx, []float32{0, 0}, idRange(0, 2))
			}
			client.Close()
		}
		if proxies[0].cuts.Load() == 0 {
			break
		}
	}
	if n := c.status().Servers[0].Refused; n < 20 {
		t.Errorf("the server refused %d frames", n)
	}
}

func TestMutualTLS(t *testing.T) {
	authority := testnet.NewAuthority()
	c := newCluster(t, 2, pserver.Options{TLS: authority.Mutual()})
	n := c.counter(c.open(gradmesh.Options{TLS: authority.Mutual()}), "n", threeBlocks)
	check(t, n.Push(c.ctx, filled[int64](threeBlocks, 5)))
	wantTensor(c, n, 5)

	anonymous := authority.Mutual()
	anonymous.Certificates = nil
	_, err := gradmesh.Open(c.ctx, c.target(), gradmesh.Options{TLS: anonymous})
	wantError(t, err, gradmesh.ErrDenied, "certificate")
}

func TestMaxMemoryRefusesNewRowsAndKeepsTheOld(t *testing.T) {
	const limit, dim, batch = 16 << 20, 256, 1000
	c := newCluster(t, 1, pserver.Options{MaxMemory: limit})
	client := c.open(gradmesh.Options{})
	_, err := client.Tensor(c.ctx, "huge", gradmesh.TensorSpec{Shape: []int{limit}, Optimizer: add})
	wantError(t, err, gradmesh.ErrLimit, `"huge"`)

	table, ones, rows := c.tally(client, "rows", dim), filled[float32](batch*dim, 1), 0
	for ; rows*dim*4 <= limit; rows += batch {
		if err = table.Push(c.ctx, idRange(rows, rows+batch), ones); err != nil {
			break
		}
	}
	wantError(t, err, gradmesh.ErrLimit, `"rows"`, "memory")
	if s := c.status().Servers[0]; s.Rows != int64(rows) || s.Memory > limit || s.Memory < limit/2 || s.MaxMemory != limit {
		t.Errorf("after %d rows the server has %d, in %d bytes of %d", rows, s.Rows, s.Memory, s.MaxMemory)
	}
	c.wantRows(table, idRange(rows, rows+batch), 0)
	check(t, table.Push(c.ctx, idRange(0, batch), ones))
	c.wantRows(table, idRange(0, batch), 2)
}
