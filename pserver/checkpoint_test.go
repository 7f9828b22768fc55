package pserver_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/pserver"
)

func checkpointsIn(t *testing.T, dir string) []string {
	manifests, err := filepath.Glob(filepath.Join(dir, "*", "manifest.json"))
	check(t, err)
	return manifests
}

func TestALoneServerStartsAgainFromItsCheckpoint(t *testing.T) {
	c, address, o := newCluster(t, 0, pserver.Options{}), testnet.Reserve(t), pserver.Options{Checkpoints: pserver.Checkpoints{Dir: t.TempDir(), Keep: 9}}
	s := c.start(address, o)
	client := c.open(gradmesh.Options{})
	w := c.counter(client, "w", threeBlocks)
	check(t, w.Push(c.ctx, filled[int64](threeBlocks, 1)), client.Checkpoint(c.ctx, []byte(`"one"`)), w.Push(c.ctx, filled[int64](threeBlocks, 1)))

	t.Log("killed, it loses the last push, and says so")
	check(t, s.Close(), s.Wait())
	s = c.start(address, o)
	if back, ok := errors.AsType[*gradmesh.RolledBack](w.Push(c.ctx, filled[int64](threeBlocks, 1))); !ok || back.Step != 1 || string(back.Meta) != `"one"` {
		t.Errorf("got %v", back)
	}
	wantTensor(c, w, 1)

	t.Log("drained, it loses nothing, and writes only if it has to")
	check(t, w.Push(c.ctx, filled[int64](threeBlocks, 1)), client.Close())
	for range 2 {
		check(t, s.Drain(c.ctx), s.Wait())
		s, client = c.start(address, o), c.open(gradmesh.Options{})
		wantTensor(c, c.counter(client, "w", threeBlocks), 2)
		if step, _, ok := client.Restored(); !ok || step != 2 || len(checkpointsIn(t, o.Checkpoints.Dir)) != 2 {
			t.Errorf("it has restored step %d of %q", step, checkpointsIn(t, o.Checkpoints.Dir))
		}
		check(t, client.Close())
	}
}

func TestWorkersShareACheckpointOnlyIfTheyWantTheSame(t *testing.T) {
	dir := t.TempDir()
	c := newCluster(t, 1, pserver.Options{Checkpoints: pserver.Checkpoints{Dir: dir, Keep: 9}})
	clients := c.group(gradmesh.Options{Workers: 3})
	tensors := each(clients, c.counter, "w", 1)
	step := func() { check(t, together(3, func(i int) error { return tensors[i].Push(c.ctx, []int64{1}) })...) }
	ask := func(want int, metas ...string) {
		t.Helper()
		check(t, together(3, func(i int) error { return clients[i].Checkpoint(c.ctx, []byte(metas[i%len(metas)])) })...)
		if got := checkpointsIn(t, dir); len(got) != want {
			t.Fatalf("got %q, want %d", got, want)
		}
	}
	step()
	ask(1, "1")
	step()
	ask(2, "1")
	ask(5, "2", "3", "4")
}

func TestAClientHearsThatItsCheckpointFailedAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	c := newCluster(t, 1, pserver.Options{Checkpoints: pserver.Checkpoints{Dir: dir}})
	client := c.open(gradmesh.Options{})
	w := c.counter(client, "w", 1)
	check(t, w.Push(c.ctx, []int64{1}), os.WriteFile(filepath.Join(dir, "00000001-step-1"), nil, 0o600))
	wantError(t, client.Checkpoint(c.ctx, nil), gradmesh.ErrUnavailable, "00000001-step-1")
	check(t, client.Checkpoint(c.ctx, nil), w.Push(c.ctx, []int64{1}))
	wantTensor(c, w, 2)
}

func TestALoneServerThatCheckpointsIsNotOneOfAList(t *testing.T) {
	c := newCluster(t, 1, pserver.Options{})
	c.start("127.0.0.1:0", pserver.Options{Checkpoints: pserver.Checkpoints{Dir: t.TempDir()}})
	_, err := gradmesh.Open(c.ctx, c.target(), gradmesh.Options{})
	wantError(t, err, gradmesh.ErrConflict, "--cluster")
}

func TestOptionsThatMakeNoSenseAreRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))
	for word, o := range map[string]pserver.Options{
		"spare":     {Spare: true},
		"lease":     {Lease: time.Millisecond},
		"etcd://":   {Cluster: "127.0.0.1:1"},
		"kept":      {Checkpoints: pserver.Checkpoints{Dir: t.TempDir(), Keep: -1}},
		"yesterday": {Checkpoints: pserver.Checkpoints{From: "yesterday"}},
	} {
		_, err := pserver.Listen("127.0.0.1:0", o)
		wantError(t, err, gradmesh.ErrInvalid, word)
	}
	if _, err := pserver.Listen("127.0.0.1:0", pserver.Options{Checkpoints: pserver.Checkpoints{Dir: file}}); err == nil {
		t.Error("a file passes for a folder of checkpoints")
	}
}
