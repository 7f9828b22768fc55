// Command ratings fits a matrix factorisation to made-up ratings. It computes
// its own gradients, and leaves the parameters and their updates to Gradmesh.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

const (
	users, items, dim     = 50, 30, 4
	steps, lanes, perLane = 150, 8, 16
)

func main() {
	target := flag.String("servers", "", "`HOST:PORT,HOST:PORT` (default: a store in this process)")
	o := gradmesh.Options{Lanes: lanes, Seed: 1}
	flag.IntVar(&o.Workers, "workers", 1, "the number of workers")
	flag.IntVar(&o.Rank, "rank", 0, "this worker's number, from 0")
	flag.Parse()

	log.Printf("worker %d of %d is starting", o.Rank, o.Workers)
	ctx := context.Background()
	c, err := gradmesh.Open(ctx, *target, o)
	if err == nil {
		err = errors.Join(train(ctx, c), c.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, c *gradmesh.Client) error {
	// Every worker declares the same parameters, and the first to arrive creates them.
	vectors, err := c.Table(ctx, "vectors", gradmesh.TableSpec{
		Dim: dim, Init: gradmesh.Init{Kind: gradmesh.Normal, Std: 0.1},
		Optimizer: optim.New(optim.Adagrad, 0.2), Reduce: gradmesh.Mean,
	})
	if err != nil {
		return err
	}
	mean, err := c.Tensor(ctx, "mean", gradmesh.TensorSpec{
		Shape: []int{1}, Optimizer: optim.New(optim.SGD, 0.5), Reduce: gradmesh.Mean,
	})
	if err != nil {
		return err
	}
	if mean.Step() > 0 {
		return errors.New("the servers hold the model of an earlier run; start new ones")
	}

	first, end := c.Lanes()
	rows, m := make([]float32, 2*perLane*dim), make([]float32, 1)
	for step := range uint64(steps) {
		var loss float32
		for lane := first; lane < end; lane++ {
			ids, ratings := examples(step, lane)
			if err := errors.Join(vectors.Pull(ctx, rows, ids), mean.Pull(ctx, m)); err != nil {
				return err
			}
			dRows, dMean, squares := gradient(rows, m[0], ratings)
			loss += squares
			// A worker's last lane waits until the step has been taken.
			p := gradmesh.Partial{Step: step, FirstLane: lane, Lanes: 1, Weight: perLane}
			if err := errors.Join(vectors.PushPartial(ctx, p, ids, dRows, nil), mean.PushPartial(ctx, p, []float32{dMean}, nil)); err != nil {
				return err
			}
		}
		c.Record(gradmesh.Work{Steps: 1, Examples: int64((end - first) * perLane)}) // for `gradmesh status`
		if step%50 == 0 || step == steps-1 {
			fmt.Printf("step %d loss %.4f\n", step, loss/float32((end-first)*perLane))
		}
	}
	digest, err := c.Digest(ctx)
	if err == nil {
		fmt.Println("digest", digest)
	}
	return err
}

// examples returns one lane's part of a batch: a user's id and an item's for each rating.
func examples(step uint64, lane int) (ids []gradmesh.ID, ratings []float32) {
	r := rand.New(rand.NewPCG(step, uint64(lane)))
	for range perLane {
		user, item := r.IntN(users), users+r.IntN(items)
		ids = append(ids, gradmesh.ID(user), gradmesh.ID(item))
		ratings = append(ratings, float32(3+(user%3-1)*(item%5-2)))
	}
	return ids, ratings
}

// gradient differentiates half the squared error of  mean + user·item.  Each
// product is converted, so that no processor fuses it with an addition.
func gradient(rows []float32, mean float32, ratings []float32) (dRows []float32, dMean, squares float32) {
	dRows = make([]float32, len(rows))
	for i, rating := range ratings {
		user, item := 2*i*dim, (2*i+1)*dim
		miss := mean - rating
		for k := range dim {
			miss += float32(rows[user+k] * rows[item+k])
		}
		for k := range dim {
			dRows[user+k], dRows[item+k] = miss*rows[item+k], miss*rows[user+k]
		}
		dMean += miss
		squares += float32(miss * miss)
	}
	return dRows, dMean, squares
}
