package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// A folder is the files of one checkpoint, whole or not.
type folder struct {
	plan.Checkpoint
	whole bool
	files []string // but for the manifest
}

// folders returns the oldest first.
func folders(ctx context.Context, v vault.Vault) (found []*folder, err error) {
	paths, err := v.List(ctx, "")
	var f *folder
	for _, path := range paths {
		name, _, inside := strings.Cut(path, "/")
		c := plan.Checkpoint{Name: name}
		if _, err := fmt.Sscanf(name, "%d-step-%d", &c.Number, &c.Step); err != nil || !inside || name != plan.Name(c.Number, c.Step) {
			continue
		}
		if f == nil || f.Name != name {
			f = &folder{Checkpoint: c}
			found = append(found, f)
		}
		if path == manifestOf(name) {
			f.whole = true
		} else {
			f.files = append(f.files, path)
		}
	}
	slices.SortStableFunc(found, func(a, b *folder) int { return cmp.Compare(a.Number, b.Number) })
	return found, err
}

// List returns the checkpoints that have a manifest, sound or not, oldest first;
// and the highest number that any has, whole or not.
func List(ctx context.Context, v vault.Vault) (whole []plan.Checkpoint, highestNumber uint64, err error) {
	found, err := folders(ctx, v)
	if err != nil {
		return nil, 0, err
	}
	for _, f := range found {
		if highestNumber = f.Number; f.whole {
			whole = append(whole, f.Checkpoint)
		}
	}
	return whole, highestNumber, nil
}

// Prune removes the checkpoints, whole or not, that are older than the newest
// kept and are not kept themselves.
func Prune(ctx context.Context, v vault.Vault, keep []plan.Checkpoint) error {
	var newest uint64
	for _, c := range keep {
		newest = max(newest, c.Number)
	}
	return removeBefore(ctx, v, newest, keep)
}

// Clear removes all checkpoints and the owner's mark, and nothing else.
func Clear(ctx context.Context, v vault.Vault) error {
	if err := removeBefore(ctx, v, math.MaxUint64, nil); err != nil {
		return err
	}
	return v.Remove(ctx, ownerFile)
}

// removeBefore takes each manifest first, so that a checkpoint that has one is whole.
func removeBefore(ctx context.Context, v vault.Vault, number uint64, keep []plan.Checkpoint) error {
	found, err := folders(ctx, v)
	if err != nil {
		return err
	}
	for _, f := range found {
		if f.Number >= number || slices.ContainsFunc(keep, func(c plan.Checkpoint) bool { return c.Name == f.Name }) {
			continue
		}
		for _, path := range append([]string{manifestOf(f.Name)}, f.files...) {
			if err := v.Remove(ctx, path); err != nil {
				return err
			}
		}
	}
	return nil
}
