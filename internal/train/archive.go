package train

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/checkpoint"
	"github.com/gradmesh/gradmesh/internal/plan"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// An archive is a job's vault. Beside the checkpoints, which the parameters'
// holders write, it has the best model that each of them names.
type archive struct{ vault.Vault }

func openArchive(ctx context.Context, location string) (*archive, error) {
	v, err := vault.Open(ctx, location)
	if err != nil {
		return nil, fmt.Errorf("--checkpoint-dir: %w", err)
	}
	return &archive{v}, nil
}

// newest returns the name of the last checkpoint, if it can.
func (a *archive) newest(ctx context.Context) string {
	whole, _, _ := checkpoint.List(ctx, a.Vault)
	return (&plan.Plan{Checkpoints: whole}).Newest().Name
}

func (a *archive) read(ctx context.Context, name string) (m meta, err error) {
	manifest, err := checkpoint.Read(ctx, a.Vault, name)
	if err == nil {
		err = decode(manifest.Meta, a.describe(name), &m)
	}
	return m, err
}

func (a *archive) describe(name string) string { return fmt.Sprintf("checkpoint %s in %v", name, a) }

func (a *archive) keep(ctx context.Context, b best, dir string) error {
	return vault.CopyIn(ctx, a.Vault, bestFolder+b.Name, dir)
}

// fetch copies a best model out, and verifies it.
func (a *archive) fetch(ctx context.Context, b best, dir string) error {
	err := vault.CopyOut(ctx, a.Vault, bestFolder+b.Name, dir)
	if err == nil {
		_, err = gradmesh.Inspect(dir)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, gradmesh.ErrNotFound) {
		err = fmt.Errorf("%w: %w", gradmesh.ErrCorrupt, err)
	}
	if err != nil {
		return fmt.Errorf("the best model so far, %s%s in %v: %w", bestFolder, b.Name, a, err)
	}
	return nil
}

// prune removes the best models that no checkpoint names, as far as it can. One that is
// later than all of those stays: it may be another leader's, for a checkpoint to come.
func (a *archive) prune(ctx context.Context) {
	whole, _, _ := checkpoint.List(ctx, a.Vault)
	files, _ := a.List(ctx, bestFolder)
	var named []string
	var latest uint64
	for _, c := range whole {
		m, err := a.read(ctx, c.Name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, gradmesh.ErrNotFound) && !errors.Is(err, gradmesh.ErrCorrupt) {
			return
		}
		named, latest = append(named, m.Progress.Best.Name), max(latest, m.Progress.Best.Step)
	}
	for _, file := range files {
		if name, step, ok := parseBest(file); ok && step < latest && !slices.Contains(named, name) {
			_ = a.Remove(ctx, file)
		}
	}
}

// parseBest tells a file of a best model from whatever else a user keeps there.
func parseBest(file string) (name string, step uint64, ok bool) {
	name, _, inside := strings.Cut(strings.TrimPrefix(file, bestFolder), "/")
	var id string
	_, err := fmt.Sscanf(name, "step-%d-%s", &step, &id)
	return name, step, inside && err == nil
}

// clear removes everything that jobs have put there.
func (a *archive) clear(ctx context.Context) error {
	if err := checkpoint.Clear(ctx, a.Vault); err != nil {
		return err
	}
	files, err := a.List(ctx, bestFolder)
	for _, file := range files {
		if _, _, ok := parseBest(file); ok {
			err = errors.Join(err, a.Remove(ctx, file))
		}
	}
	return err
}

// clearIfEmpty leaves no trace of a job that wrote no checkpoint, if it can.
func (a *archive) clearIfEmpty(ctx context.Context) {
	if whole, _, err := checkpoint.List(ctx, a.Vault); err == nil && len(whole) == 0 {
		_ = a.clear(ctx)
	}
}
