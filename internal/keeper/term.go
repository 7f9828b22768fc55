package keeper

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/hub"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/vault"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// A term is a server's time as one member. Its main goroutine waits for neither
// the board nor the vault, so nothing keeps it from a fence or from ending a hold.
type term struct {
	*Keeper
	id           string
	seat         *cluster.Seat
	failedBefore uint64 // the generation that had failed when it joined, if any
	vault        vault.Vault

	// The main goroutine's.
	member   plan.Member   // as it is about to be on the board
	contents *hub.Contents // between generations
	origin   wire.Standing // the checkpoint from which they were restored
	work     errand[duty]
	restored chan struct{} // closed when the last restore has stopped
	hold     *hub.Hold
	lapse    <-chan time.Time // ends the hold
	lapses   int              // in a row

	// saved has the host's tally at the checkpoints that may be the newest. Keeper.mu guards it.
	saved map[string]uint64
}

// errDrained ends a term well.
var errDrained = errors.New("drained")

// serve returns when the server is to leave, with nothing left in its store.
func (t *term) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer func() {
		cancel(nil)
		t.work.cancel()
		t.discard()
		helpers.Wait()
	}()
	helpers.Go(func() {
		select {
		case <-t.seat.Lost():
			cancel(cluster.ErrLost)
		case <-ctx.Done():
		}
	})
	err := t.awaitSettings(ctx)
	if err == nil {
		t.vault = t.place.Vault
		helpers.Go(func() { cancel(t.steer(ctx)) })
		helpers.Go(func() { t.schedule(ctx) })
		err = t.follow(ctx, &helpers, cancel)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(err, errDrained) || errors.Is(err, cluster.ErrOver) {
		t.log.Info(err.Error())
		return nil
	}
	return err
}

func (t *term) awaitSettings(ctx context.Context) error {
	ctx, cancel := t.untilDrain(ctx)
	defer cancel()
	known := func(v *cluster.View) bool { return v.Settings != nil || v.Outcome != nil }
	if !known(t.Board.View()) {
		t.log.Info("waiting for a trainer, or for a server with --checkpoint-dir")
	}
	v, err := t.Board.Await(ctx, known)
	if err == nil && v.Outcome != nil {
		return t.ending(v)
	} else if err == nil {
		err = t.checkSettings(ctx, v)
	}
	if err != nil && t.isDraining() {
		return errDrained
	}
	return err
}

// ending returns why a view ends the term, if it does.
func (t *term) ending(v *cluster.View) error {
	switch p := &v.Plan; {
	case v.Outcome != nil && v.Outcome.Failure != "":
		return fmt.Errorf("the job has failed: %s", wire.Printable(v.Outcome.Failure, 4096))
	case v.Outcome != nil:
		return cluster.ErrOver
	case !t.place.isOf(v.Settings):
		return errNewJob
	case p.Failure != "" && p.Generation != t.failedBefore:
		return errors.New(wire.Printable(p.Failure, 4096))
	}
	return nil
}

// watch signals whenever the board has changed. If it cannot be read, fail hears why.
func (t *term) watch(ctx context.Context, changed chan<- struct{}, fail func(error)) {
	for last := (*cluster.View)(nil); ; {
		v, err := t.Board.Await(ctx, func(v *cluster.View) bool { return v != last })
		if err != nil {
			fail(err)
			return
		}
		last = v
		offer(changed, struct{}{})
	}
}

// offer sends unless the channel is full.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// follow does the server's duties, and reports them.
func (t *term) follow(ctx context.Context, helpers *sync.WaitGroup, fail func(error)) error {
	changed, records, refusals := make(chan struct{}, 1), make(chan plan.Member, 1), make(chan refusal, 1)
	helpers.Go(func() { t.watch(ctx, changed, fail) })
	helpers.Go(func() { t.publish(ctx, records, refusals, fail) })
	published, draining := t.member, t.draining
	var recheck <-chan time.Time
	for {
		v := t.Board.View()
		if err := t.ending(v); err != nil {
			return err
		}
		t.act(ctx, v)
		if t.member.Draining && t.mayLeave(v) {
			return errDrained
		}
		if !reflect.DeepEqual(t.member, published) {
			select {
			case <-records: // it is out of date
			default:
			}
			published = t.member
			records <- published
		}
		select {
		case <-changed:
		case <-recheck:
		case finish := <-t.work.results():
			finish()
		case <-t.lapse:
			t.lapses++
			t.giveUp(errors.New("the cluster has not gone on with the checkpoint, and steps cannot wait any longer"))
		case r := <-refusals:
			if r.attempt == t.member.Report.Progress.Attempt {
				t.giveUp(r.err)
			}
		case <-draining:
			if t.log.Info("draining"); t.isLone() && t.haltIfSaved(v) {
				return errDrained
			}
			t.member.Draining, draining, recheck = true, nil, time.Tick(t.Lease/4)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A refusal is the board's, of a server's progress in an attempt.
type refusal struct {
	attempt uint64
	err     error
}

func (t *term) publish(ctx context.Context, records <-chan plan.Member, refusals chan<- refusal, fail func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case m := <-records:
			done, err := m.Report.Progress, t.seat.Update(ctx, m)
			if err != nil && !errors.Is(err, cluster.ErrLost) && (done.Marks != nil || done.Written != nil) {
				offer(refusals, refusal{done.Attempt, err})
			} else if err != nil {
				fail(err)
			}
		}
	}
}

// mayLeave reports whether a server that drains has nothing to wait for.
func (t *term) mayLeave(v *cluster.View) bool {
	p, r := &v.Plan, &t.member.Report
	outage, _ := t.Board.Outage()
	switch {
	case p.Place(t.id) < 0:
		return true
	case v.Settings.Driven:
		// Only a leader can move its shards; the next would start from a checkpoint.
		return outage > t.Lease || !slices.ContainsFunc(v.Workers, func(w cluster.Worker) bool { return w.CanLead })
	}
	return !p.Ahead && (r.Generation != p.Generation || r.Phase != plan.Starting)
}

// haltIfSaved stops serving if the newest checkpoint has everything.
func (t *term) haltIfSaved(v *cluster.View) bool {
	if t.hold != nil || v.Plan.Phase != plan.Running {
		return false
	}
	hold, err := t.Host.Hold(true)
	if err != nil {
		return false
	}
	saved := t.isSaved(&v.Plan, t.Host.Tally())
	if saved {
		t.fence()
	} else {
		hold.Release()
	}
	return saved
}

// isSaved reports whether the server had a tally at the newest checkpoint.
func (t *term) isSaved(p *plan.Plan, tally uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	then, ok := t.saved[p.Newest().Name]
	return ok && then == tally
}

// leave gives the seat up, so that nobody has to wait for its lease.
func (t *term) leave() {
	t.mu.Lock()
	t.term = nil
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), min(t.Lease, 2*time.Second))
	defer cancel()
	if outage, _ := t.Board.Outage(); outage > 0 {
		cancel()
	}
	_ = t.seat.Leave(ctx) // else the lease runs out
}
