// Package gradmesh is the client of a parameter store: it declares tensors and
// tables, pulls their values and pushes their gradients. The store is embedded
// in this process, or spread over servers that package pserver runs. It applies
// the update rules, which package optim describes; computing gradients is left
// to the caller.
//
// The result of a synchronous step depends on the lanes' gradients alone: not
// on how lanes are grouped into pushes, their order of arrival, the number of
// threads, workers or servers, or the processor. Everything here is safe for
// concurrent use, and no call keeps a slice once it is done.
package gradmesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gradmesh/gradmesh/internal/exchange"
	"github.com/gradmesh/gradmesh/internal/link"
)

// A Client is an open store, and one of the workers that use it.
type Client struct {
	options  Options
	link     link.Link
	exchange *exchange.Link // the same as link, or nil without local steps
	bound    bool           // to one generation of a cluster's servers
	calls    calls

	mu     sync.Mutex
	params map[link.Param]*parameter
	work   Work

	// initTurn is full while a goroutine asks the link whether it is chosen,
	// and stays full until FinishInit if it is.
	initTurn  chan struct{}
	chosen    atomic.Bool
	left      atomic.Bool
	closing   sync.Once
	goingBack sync.Mutex
}

// Open opens a store. The empty target is a new one, embedded in this process.
// "host:port,host:port" is some servers, which every client must list in the
// same order; Open waits for those that are not up yet. "etcd://host:port/job"
// is whichever servers that job has, now and later: see RolledBack.
func Open(ctx context.Context, target string, o Options) (*Client, error) {
	o, err := o.resolve()
	c := &Client{options: o, params: map[link.Param]*parameter{}, initTurn: make(chan struct{}, 1)}
	c.calls.init()
	if err = cmp.Or(ctx.Err(), err); err == nil {
		c.link, err = openLink(ctx, target, o, c)
	}
	if err != nil {
		return nil, failed("open", target, err)
	}
	if o.ExchangeEvery != 1 || o.Average {
		c.exchange = exchange.Wrap(c.link, exchange.Options{
			Every: max(o.ExchangeEvery, 0), Average: o.Average,
			Lanes: o.lanes(), Workers: o.Workers, InStep: o.Consistency == Sync && o.Workers > 1, Threads: o.Threads,
		})
		c.link = c.exchange
	}
	return c, nil
}

// Lanes returns the lanes [first, end) that this client pushes in each step.
// Under Sync they are its part of the step. Otherwise they are all the lanes,
// since each worker then takes whole batches.
func (c *Client) Lanes() (first, end int) {
	lanes := c.options.lanes()
	return lanes.First, lanes.End
}

// Flush waits for the pulls and pushes that have been started. It returns the
// first error that no Wait, Then or Flush has collected.
func (c *Client) Flush(ctx context.Context) error { return c.calls.handed(c.flush(ctx)) }

func (c *Client) flush(ctx context.Context) error {
	if err := c.calls.flush(ctx); err != nil {
		return fmt.Errorf("flush: %w", err)
	}
	return c.calls.collectAll()
}

// Close sends what has accrued and flushes, for at most Options.Timeout, and
// returns any error of that. Then it waits for a checkpoint in progress, leaves,
// ends the calls that remain, and frees an embedded store. Later calls fail with
// ErrClosed, except that closing again does nothing.
func (c *Client) Close() (err error) {
	c.closing.Do(func() {
		c.calls.close()
		ctx, cancel := context.WithTimeoutCause(context.Background(), c.options.Timeout,
			fmt.Errorf("%w: calls were still in progress after %v", ErrUnavailable, c.options.Timeout))
		defer cancel()
		if !c.bound {
			err = cmp.Or(c.sendRemainder(ctx), c.calls.flush(ctx))
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = context.Cause(ctx)
		}
		c.calls.awaitCheckpoints()
		if err = errors.Join(err, c.link.Close()); err != nil {
			err = fmt.Errorf("close: %w", err)
		}
		_ = c.calls.flush(context.Background()) // the link has ended them all
		err = errors.Join(c.calls.collectAll(), err)
	})
	return err
}

// ready returns the error, if any, that keeps a call from starting.
func (c *Client) ready(ctx context.Context) error {
	if c.calls.isClosed() {
		return ErrClosed
	} else if r := c.calls.rolledBack(); r != nil {
		return r
	}
	return ctx.Err()
}

// failed and named are the functions of those names, for an error that goes to the program.
func (c *Client) failed(op, subject string, err error) error {
	return c.calls.handed(failed(op, subject, err))
}

func (c *Client) named(op string, err error) error { return c.failed(op, "", err) }
