package gradmesh_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
)

func Example() {
	ctx := context.Background()
	c, err := gradmesh.Open(ctx, "", gradmesh.Options{})
	if err != nil {
		log.Fatal(err)
	}
	items, err := c.Table(ctx, "items", gradmesh.TableSpec{Dim: 2, Optimizer: optim.New(optim.SGD, 0.5)})
	if err != nil {
		log.Fatal(err)
	}
	// Id 7 comes twice: its gradients are added, and it is updated once.
	if err := items.Push(ctx, []gradmesh.ID{7, 9, 7}, []float32{1, 2, 3, 4, 5, 6}); err != nil {
		log.Fatal(err)
	}
	rows := make([]float32, 4)
	if err := items.Pull(ctx, rows, []gradmesh.ID{7, 9}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(rows, c.Close())
	// Output: [-3 -4 -1.5 -2] <nil>
}
