package gradmesh

import (
	"cmp"
	"context"
	"fmt"
)

// BeginInit chooses one of any number of clients, and of their goroutines, to
// declare or load the parameters and then call FinishInit. The others return
// false after that, and can find them. If the chosen client closes or dies
// first, another is chosen.
func (c *Client) BeginInit(ctx context.Context) (chosen bool, err error) {
	if err = c.ready(ctx); err != nil {
		return false, c.named("begin init", err)
	}
	defer c.calls.unblock(c.calls.block(), waiting, 0)
	select {
	case c.initTurn <- struct{}{}:
		if chosen, err = c.link.BeginInit(ctx); chosen {
			c.chosen.Store(true)
		} else {
			<-c.initTurn
		}
	case <-c.calls.closed:
		err = ErrClosed
	case <-ctx.Done():
		err = ctx.Err()
	}
	return chosen, c.named("begin init", err)
}

// FinishInit releases those who wait in BeginInit. If it fails, the client is no
// longer the chosen one, but may call BeginInit again. If ctx has already ended,
// it does nothing.
func (c *Client) FinishInit(ctx context.Context) error {
	if err := c.ready(ctx); err != nil {
		return c.named("finish init", err)
	}
	if !c.chosen.CompareAndSwap(true, false) {
		return fmt.Errorf("finish init: %w: BeginInit has not chosen this client", ErrInvalid)
	}
	defer func() { <-c.initTurn }()
	return c.named("finish init", c.link.FinishInit(ctx))
}

// Exchange sends what has accrued since the last exchange, and waits until the
// client's copies of tensors have the store's values. It does nothing for a
// client that exchanges at every step.
//
// Under Sync it is a step of every parameter that the client has declared or
// found, so all workers must call it. One with nothing accrued takes part with
// a zero gradient of weight 0.
func (c *Client) Exchange(ctx context.Context) error {
	if err := c.ready(ctx); err != nil || c.options.ExchangeEvery == 1 {
		return c.named("exchange", err)
	}
	call := c.calls.blocking("exchange", "", pushing)
	if call.begin(ctx) {
		call.finish(c.exchange.Exchange(ctx))
	}
	return call.end()
}

// sendRemainder is the last exchange, which leaves out what has nothing accrued.
func (c *Client) sendRemainder(ctx context.Context) error {
	if c.exchange == nil {
		return nil
	}
	return c.calls.pause(ctx, func() error {
		since := c.calls.block()
		waited, err := c.exchange.SendRemainder(ctx)
		c.calls.unblock(since, pushing, waited)
		return err
	})
}

// Leave sends what has accrued, flushes, and tells the other workers not to
// wait for this one again. The client can still pull and save.
func (c *Client) Leave(ctx context.Context) error { return c.named("leave", c.leave(ctx)) }

// WaitForAll leaves, and returns when all the workers have.
func (c *Client) WaitForAll(ctx context.Context) error {
	err := c.leave(ctx)
	if err == nil {
		defer c.calls.unblock(c.calls.block(), waiting, 0)
		err = c.link.Leave(ctx, true)
	}
	return c.named("wait for all", err)
}

// leave leaves even if the last pushes have failed: nobody should wait for more.
func (c *Client) leave(ctx context.Context) error {
	if err := c.ready(ctx); err != nil {
		return err
	}
	return cmp.Or(c.sendRemainder(ctx), c.flush(ctx), c.calls.pause(ctx, func() error {
		err := c.link.Leave(ctx, false)
		if err == nil {
			c.left.Store(true)
		}
		return err
	}))
}
