package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/gradmesh/gradmesh"
)

type client struct {
	*life
	*gradmesh.Client

	paramsMu sync.Mutex
	params   map[string]handle
}

func (*client) noun() string { return "client" }

func (c *client) close() error {
	for _, h := range c.params {
		forget(h)
	}
	// The started calls have been cancelled, and their handles tell their errors.
	err := c.Flush(context.Background())
	if r := c.untold.Load(); r != nil {
		err = r
	} else if !errors.Is(err, gradmesh.ErrRolledBack) {
		err = nil
	}
	return cmp.Or(err, c.Close())
}

//export goOpen
func goOpen(target, options *C.const_char, opened, started *handle) status {
	return perform("open", started, func() (*life, work, error) {
		target := text(target)
		if err := result("client", opened); err != nil {
			return nil, nil, err
		}
		o, err := clientOptionsOf(options)
		return process, func(ctx context.Context) error {
			c, err := gradmesh.Open(ctx, target, o)
			if err == nil {
				*opened = register(&client{life: newLife(), Client: c, params: map[string]handle{}})
			}
			return err
		}, err
	})
}

//export goBeginInit
func goBeginInit(h handle, chosen *C.int32_t, started *handle) status {
	return performOn("begin init", h, started, func(c *client) (work, error) {
		return func(ctx context.Context) error {
			is, err := c.BeginInit(ctx)
			if is {
				*chosen = 1
			}
			return err
		}, result("chosen", chosen)
	})
}

//export goFinishInit
func goFinishInit(h handle, started *handle) status {
	return performOn("finish init", h, started, func(c *client) (work, error) { return c.FinishInit, nil })
}

//export goFlush
func goFlush(h handle, started *handle) status {
	return performOn("flush", h, started, func(c *client) (work, error) { return c.Flush, nil })
}

//export goExchange
func goExchange(h handle, started *handle) status {
	return performOn("exchange", h, started, func(c *client) (work, error) { return c.Exchange, nil })
}

//export goLeave
func goLeave(h handle, started *handle) status {
	return performOn("leave", h, started, func(c *client) (work, error) { return c.Leave, nil })
}

//export goWaitForAll
func goWaitForAll(h handle, started *handle) status {
	return performOn("wait for all", h, started, func(c *client) (work, error) { return c.WaitForAll, nil })
}

//export goSave
func goSave(h handle, dir, meta *C.const_char, started *handle) status {
	return performOn("save", h, started, func(c *client) (work, error) {
		kept := jsonOf(meta)
		dir, err := path("dir", dir)
		return func(ctx context.Context) error {
			_, err := c.Save(ctx, dir, kept)
			return err
		}, err
	})
}

//export goLoad
func goLoad(h handle, dir *C.const_char, started *handle) status {
	return performOn("load", h, started, func(c *client) (work, error) {
		dir, err := path("dir", dir)
		return func(ctx context.Context) error {
			_, err := c.Load(ctx, dir)
			return err
		}, err
	})
}

//export goInspect
func goInspect(dir *C.const_char, out *C.gradmesh_text, started *handle) status {
	return perform("inspect", started, func() (*life, work, error) {
		dir, badDir := path("dir", dir)
		room, err := roomOf("json", out)
		return process, func(context.Context) error {
			info, err := gradmesh.Inspect(dir)
			if err != nil {
				return err
			}
			described, err := json.Marshal(info)
			return during("inspect", cmp.Or(err, room.fill(string(described))))
		}, cmp.Or(badDir, err)
	})
}

//export goDigest
func goDigest(h handle, out *C.char, started *handle) status {
	return performOn("digest", h, started, func(c *client) (work, error) {
		return func(ctx context.Context) error {
			digest, err := c.Digest(ctx)
			putDigest(out, digest)
			return err
		}, result("digest", out)
	})
}
