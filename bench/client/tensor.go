package main

import (
	"context"
	"fmt"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

// pattern is a whole number of the given bits that depends on all of i, so that
// sums are exact and a value in the wrong place shows.
func pattern(i, bits int) float32 { return float32(uint64(i+1) * 0x9e3779b97f4a7c15 >> (64 - bits)) }

func fill(dst []float32, value func(i int) float32) {
	for i := range dst {
		dst[i] = value(i)
	}
}

func check(got []float32, want func(i int) float32) error {
	for i, v := range got {
		if v != want(i) {
			return fmt.Errorf("value %d is %v; want %v", i, v, want(i))
		}
	}
	return nil
}

func declare(ctx context.Context, c *gradmesh.Client) (*gradmesh.Tensor, error) {
	return c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{*bytes / 4}, Optimizer: optim.New(optim.SGD, 0.5)})
}

// dense prints steps a second, and allocations a step.
func dense(ctx context.Context, c *gradmesh.Client) error {
	w, err := declare(ctx, c)
	if err != nil {
		return err
	}
	values, grad := make([]float32, *bytes/4), make([]float32, *bytes/4)
	fill(grad, func(i int) float32 { return 1 + pattern(i, 6) })
	warmup := *steps / 10
	seconds, allocations, err := timed(warmup, warmup+*steps, func(int) error { return w.PushPull(ctx, values, grad) })
	if err != nil {
		return err
	}
	if err := check(values, func(i int) float32 { return -0.5 * float32(warmup+*steps) * grad[i] }); err != nil {
		return err
	}
	fmt.Println(float64(*steps)/seconds, allocations)
	return nil
}

// huge prints the seconds that it takes to set, to push and to pull.
func huge(ctx context.Context, c *gradmesh.Client) error {
	w, err := declare(ctx, c)
	if err != nil {
		return err
	}
	first := func(i int) float32 { return pattern(i, 22) }
	grad := func(i int) float32 { return 1 + pattern(3*i, 20) }
	buffer := make([]float32, *bytes/4)
	push := func(ctx context.Context, g []float32) error { return w.Push(ctx, g) }
	var seconds []any
	for _, stage := range []struct {
		call  func(context.Context, []float32) error
		holds func(int) float32
	}{{w.Set, first}, {push, grad}, {w.Pull, grad}} {
		fill(buffer, stage.holds)
		began := time.Now()
		if err := stage.call(ctx, buffer); err != nil {
			return err
		}
		seconds = append(seconds, time.Since(began).Seconds())
	}
	if err := check(buffer, func(i int) float32 { return first(i) - 0.5*grad(i) }); err != nil {
		return err
	}
	fmt.Println(seconds...)
	return nil
}
