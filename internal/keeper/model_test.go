package keeper

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// A model has a tensor of three blocks, one that lies on a single server, and a table.
type model struct {
	ctx         context.Context
	client      *gradmesh.Client
	wide, small *gradmesh.Tensor
	table       *gradmesh.Table
}

const (
	wideSize, smallSize, tableRows = 2*(64<<10) + 100, 3, 200
	parameters                     = 3
)

var (
	adam = optim.New(optim.Adam, 0.1)
	add  = optim.Config{Rule: optim.Add}
	ids  = func() (ids []gradmesh.ID) {
		for id := range gradmesh.ID(tableRows) {
			ids = append(ids, id)
		}
		return ids
	}()
	noise = func() []float32 {
		values, r := make([]float32, wideSize+1000), rand.New(rand.NewPCG(1, 1))
		for i := range values {
			values[i] = float32(r.IntN(17) - 8) // whole numbers add up in any order
		}
		return values
	}()
	ones = slices.Repeat([]float32{1}, wideSize)
)

func declare(ctx context.Context, c *gradmesh.Client, rule optim.Config) (*model, error) {
	m, errs := &model{ctx: ctx, client: c}, make([]error, parameters)
	m.wide, errs[0] = c.Tensor(ctx, "wide", gradmesh.TensorSpec{Shape: []int{wideSize}, Optimizer: rule})
	m.small, errs[1] = c.Tensor(ctx, "small", gradmesh.TensorSpec{Shape: []int{smallSize}, Optimizer: rule})
	m.table, errs[2] = c.Table(ctx, "table", gradmesh.TableSpec{Dim: 1, Rows: tableRows, Optimizer: rule})
	return m, errors.Join(errs...)
}

// push makes a worker's n-th push, which is to each parameter in turn.
func (m *model) push(n int, gradient []float32) error {
	switch n % parameters {
	case 0:
		return m.wide.Push(m.ctx, gradient[:wideSize])
	case 1:
		return m.small.Push(m.ctx, gradient[:smallSize])
	}
	return m.table.Push(m.ctx, ids, gradient[:tableRows])
}

func gradient(n, rank int) []float32 { return noise[(7*n+rank)%1000:] }

// steps takes those [from, to) alone.
func (m *model) steps(from, to int) (err error) {
	for n := from * parameters; n < to*parameters && err == nil; n++ {
		err = m.push(n, gradient(n, 0))
	}
	return err
}

func (m *model) digest() string { return must(m.client.Digest(m.ctx)) }

// values returns all of the model's.
func (m *model) values() []float32 {
	v := make([]float32, wideSize+smallSize+tableRows)
	return must(v, errors.Join(m.wide.Pull(m.ctx, v[:wideSize]), m.small.Pull(m.ctx, v[wideSize:][:smallSize]), m.table.Pull(m.ctx, v[wideSize+smallSize:], ids)))
}

// digestAfter returns that of an embedded store.
func digestAfter(ctx context.Context, steps int) string {
	c := must(gradmesh.Open(ctx, "", gradmesh.Options{}))
	defer c.Close()
	m := must(declare(ctx, c, adam))
	return must(m, m.steps(0, steps)).digest()
}
