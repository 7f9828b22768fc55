package gradmesh

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"

	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// Info describes a saved model.
type Info struct {
	FormatVersion int             `json:"format_version"`
	Digest        string          `json:"digest"`
	Step          uint64          `json:"step"` // the highest version among the parameters
	Parameters    []ParameterInfo `json:"parameters"`
	Meta          json.RawMessage `json:"meta,omitempty"` // as given to Save, compacted
}

// ParameterInfo describes one parameter of a saved model.
type ParameterInfo struct {
	Name string `json:"name"`
	Kind string `json:"kind"` // "tensor" or "table"
	// Shape is a tensor's dimensions, or a table's Rows and Dim as declared.
	Shape []int `json:"shape"`
	// Rows is the number of rows saved, each as long as the last dimension.
	Rows      int          `json:"rows"`
	Version   uint64       `json:"version"`
	Optimizer optim.Config `json:"optimizer"`
}

func infoOf(m *checkpoint.Manifest) Info {
	info := Info{FormatVersion: m.FormatVersion, Digest: m.Digest, Step: m.Step, Meta: m.Meta}
	for _, p := range m.Parameters {
		optimizer, _ := p.Optimizer.Resolve() // only to copy it: it is resolved already
		info.Parameters = append(info.Parameters, ParameterInfo{
			Name: p.Name, Kind: string(p.Kind), Shape: slices.Clone(p.Shape), Rows: p.Rows, Version: p.Version, Optimizer: optimizer,
		})
	}
	return info
}

// Save writes every parameter, with its optimizer's state, to the folder dir.
// meta is any JSON to keep with them, or nil. A model that is already there is
// replaced atomically, and the folder's other files are left alone.
//
// The files are written by this process, whatever the target. Save waits for
// this client's pushes and holds new ones back; other clients must hold their
// own. Neither an open step's partials nor what has accrued since the last
// exchange is saved.
func (c *Client) Save(ctx context.Context, dir string, meta json.RawMessage) (Info, error) {
	var m *checkpoint.Manifest
	err := c.read(ctx, func(sources []checkpoint.Source) (err error) {
		m, err = checkpoint.Save(ctx, dir, sources, meta, c.options.Threads)
		return err
	})
	if err != nil {
		return Info{}, failed("save", dir, err)
	}
	return infoOf(m), nil
}

// Digest returns the SHA-256 digest of all parameters' values, in hexadecimal.
// It is the digest that Save would record.
func (c *Client) Digest(ctx context.Context) (string, error) {
	var digest string
	err := c.read(ctx, func(sources []checkpoint.Source) (err error) {
		digest, err = checkpoint.Digest(ctx, sources, c.options.Threads)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("digest: %w", err)
	}
	return digest, nil
}

func (c *Client) read(ctx context.Context, fn func([]checkpoint.Source) error) error {
	if err := c.ready(ctx); err != nil {
		return err
	}
	return c.calls.pause(ctx, func() error { return c.link.Read(ctx, fn) })
}

// Load verifies the model in dir and adds its parameters to the store, where
// FindTensor and FindTable find them. Each keeps its seed, state and version, so
// training goes on exactly. If a name is taken, nothing is added.
func (c *Client) Load(ctx context.Context, dir string) (Info, error) {
	var m *checkpoint.Manifest
	err := c.ready(ctx)
	if err == nil {
		err = c.link.Restore(ctx, func(open func(param.Record) (checkpoint.Sink, error)) (err error) {
			m, err = checkpoint.Read(ctx, dir, c.options.Threads, func(r param.Record) (checkpoint.Sink, error) {
				sink, err := open(r)
				return sink, failed("parameter", r.Name, err)
			})
			return err
		})
	}
	if err != nil {
		return Info{}, failed("load", dir, err)
	}
	return infoOf(m), nil
}

// Inspect verifies the checksums and the digest of the model in dir, in a few
// megabytes of memory, and describes it.
func Inspect(dir string) (Info, error) {
	m, err := checkpoint.Read(context.Background(), dir, runtime.GOMAXPROCS(0), nil)
	if err != nil {
		return Info{}, failed("inspect", dir, err)
	}
	return infoOf(m), nil
}
