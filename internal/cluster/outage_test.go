package cluster_test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// relayed returns one job's board as seen directly, and through a relay.
func relayed(t *testing.T) (near, far *cluster.Board, r *relay) {
	server := embedded(t, "127.0.0.1:0")
	r = newRelay(t, server.Addr())
	return open(t, server.URL("job")), open(t, "etcd://"+r.address+"/@job"), r
}

func TestPutWhoseReplyIsLostSucceedsThoughOverwrittenSince(t *testing.T) {
	t.Parallel()
	ctx := limited(t)
	near, far, r := relayed(t)
	s, rival := join(t, far, "a", longLease), join(t, near, "b", longLease)
	r.mute.Store(true)
	done := later(func() error { return s.Put(ctx, far.View(), docs{cluster.RegroupDoc: 1}) })
	check(t, rival.Put(ctx, await(t, near, func(v *cluster.View) bool { return v.Regroup == 1 }), docs{cluster.RegroupDoc: 2}))
	r.heal()
	if check(t, <-done); far.View().Regroup != 2 {
		t.Fatalf("got %+v", far.View())
	}
}

func TestWriteFollowsOneThatWasGivenUp(t *testing.T) {
	t.Parallel()
	near, far, r := relayed(t)
	s := join(t, far, "a", longLease)
	r.mute.Store(true)
	ctx, giveUp := context.WithCancel(t.Context())
	done := later(func() error { return s.Put(ctx, far.View(), docs{cluster.RegroupDoc: 1}) })
	await(t, near, func(v *cluster.View) bool { return v.Regroup == 1 })
	giveUp()
	wantError(t, <-done, context.Canceled, r.address)
	r.heal()
	check(t, s.Put(limited(t), far.View(), docs{cluster.JobDoc: 1}))
}

func TestSeatIsLostOnlyWhenEtcdSaysSo(t *testing.T) {
	t.Parallel()
	near, far, r := relayed(t)
	brief, lasting := join(t, far, "a", 2*time.Second), join(t, far, "b", longLease)
	r.cut()
	await(t, near, func(v *cluster.View) bool { return servers(v) == "b" })
	if isLost(brief) {
		t.Fatal("a seat was given up on a guess")
	}
	eventually(t, "the silence to be noticed", inOutage(far))
	r.heal()
	await(t, far, func(v *cluster.View) bool { return servers(v) == "b" })
	if !isLost(brief) || isLost(lasting) {
		t.Fatalf("lost: %v and %v", isLost(brief), isLost(lasting))
	}
}

func TestLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	near, far, _ := relayed(t)
	s := join(t, near, "a", 4*time.Second)
	join(t, far, "b", 5*time.Second)
	check(t, far.Close())
	if v := await(t, near, func(v *cluster.View) bool { return len(v.Servers) < 2 && v.Revision > 2 }); servers(v) != "a" || isLost(s) {
		t.Fatalf("the servers are %q", servers(v))
	}
}

func TestSilentEndpointIsPassedOver(t *testing.T) {
	t.Parallel()
	server := embedded(t, "127.0.0.1:0")
	first, second := newRelay(t, server.Addr()), newRelay(t, server.Addr())
	second.cut()
	near, far := open(t, server.URL("job")), open(t, fmt.Sprintf("etcd://%s,%s,%s/@job", testnet.Reserve(t), first.address, second.address))
	s := join(t, far, "a", longLease)
	second.heal()
	first.cut()
	join(t, near, "b", longLease)
	await(t, far, func(v *cluster.View) bool { return servers(v) == "ab" })
	check(t, count(limited(t), far, s))
}

func TestEtcdThatStartsAfreshHasNoMembers(t *testing.T) {
	t.Parallel()
	address := testnet.Reserve(t)
	server := embedded(t, address)
	b := open(t, server.URL("job"))
	s := join(t, b, "a", longLease)
	check(t, count(limited(t), b, s))
	check(t, server.Close())
	eventually(t, "the outage", inOutage(b))
	embedded(t, address)
	if await(t, b, func(v *cluster.View) bool { return v.Regroup == 0 }); !isLost(s) {
		t.Fatal("the seat has outlived its etcd")
	}
	check(t, count(limited(t), b, join(t, b, "b", longLease)))
}

func TestJobsDoNotMix(t *testing.T) {
	t.Parallel()
	server := embedded(t, "127.0.0.1:0")
	var boards []*cluster.Board
	for _, job := range []string{"a", "a.b", "a0", "A"} {
		boards = append(boards, open(t, server.URL(job)))
		join(t, boards[len(boards)-1], "1", longLease)
	}
	for _, b := range boards {
		if join(t, b, "2", longLease); servers(b.View()) != "12" {
			t.Fatalf("the servers are %q", servers(b.View()))
		}
	}
}

func TestOpenNamesTheEndpointAndTheCause(t *testing.T) {
	t.Parallel()
	try := func(url string) error {
		_, err := cluster.Open(t.Context(), url, wire.Security{}, 2*time.Second)
		return err
	}
	nobody := testnet.Reserve(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	server := embedded(t, "127.0.0.1:0")
	refused := later(func() error { return try("etcd://" + nobody + "/job") })
	unanswered := later(func() error { return try("etcd://" + silent.Addr().String() + "/job") })
	wantError(t, try("etcd://"+server.Addr()+"/job"), param.ErrUnavailable, server.Addr(), "put @ before")
	wantError(t, <-refused, param.ErrUnavailable, nobody, "unreachable", "refused")
	wantError(t, <-unanswered, param.ErrUnavailable, silent.Addr().String(), "answer")
}

// BenchmarkEightyMembers is a round in which every member reports, and all see that.
func BenchmarkEightyMembers(b *testing.B) {
	server := embedded(b, "127.0.0.1:0")
	boards, seats := make([]*cluster.Board, 80), make([]*cluster.Seat, 80)
	for i := range boards {
		boards[i] = open(b, server.URL("job"))
		seats[i] = join(b, boards[i], fmt.Sprint(i), longLease)
	}
	for round := uint64(1); b.Loop(); round++ {
		var group errgroup.Group
		for i := range boards {
			group.Go(func() error {
				m := member(fmt.Sprint(i))
				m.Report.Generation = round
				if err := seats[i].Update(b.Context(), m); err != nil {
					return err
				}
				_, err := boards[i].Await(b.Context(), func(v *cluster.View) bool {
					for _, m := range v.Servers {
						if m.Report.Generation != round {
							return false
						}
					}
					return true
				})
				return err
			})
		}
		check(b, group.Wait())
	}
}
