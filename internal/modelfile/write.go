package modelfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh/internal/param"
)

// A Source is a parameter that holds still while it is read.
type Source interface {
	// Open comes first, and describes the parameter.
	Open() (param.Record, error)
	// Read fills a block. Blocks are read once each, in order. Their arrays
	// stop after the values if no state is wanted.
	Read(*param.Block) error
}

// Digest returns the digest of parameters that are given in name order.
func Digest(ctx context.Context, sources []Source, threads int) (string, error) {
	d := newDigest()
	for _, s := range sources {
		r, err := s.Open()
		if err != nil {
			return "", err
		}
		p := newPart(r, d)
		p.arrays = p.arrays[:1+slices.IndexFunc(p.arrays, func(a *array) bool { return a.name == valuesName })]
		if err := p.drain(ctx, s, threads, func(*array) error { return nil }); err != nil {
			return "", fmt.Errorf("parameter %q: %w", r.Name, err)
		}
	}
	return d.String(), nil
}

// drain makes the pass over a source, and hands fn each array of each block.
func (p *part) drain(ctx context.Context, s Source, threads int, fn func(*array) error) error {
	return p.eachBlock(ctx, func(b *param.Block) error {
		if err := s.Read(b); err != nil {
			return err
		}
		return p.eachArray(threads, func(a *array) error {
			a.absorb()
			return fn(a)
		})
	})
}

// Save writes parameters, given in name order, as the model in dir. It replaces
// a model that is there as Move does.
func Save(ctx context.Context, dir string, sources []Source, meta json.RawMessage, threads int) (*Manifest, error) {
	return save(ctx, realDisk{}, dir, sources, meta, threads)
}

func save(ctx context.Context, d disk, dir string, sources []Source, meta json.RawMessage, threads int) (*Manifest, error) {
	meta, err := Compact(meta)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	staging, err := os.MkdirTemp(dir, ".saving-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(staging) }() // what is left there does no harm

	m := &Manifest{Seal: Seal{Format: formatName, FormatVersion: formatOne}, Parameters: []Parameter{}, Meta: meta}
	w := writer{disk: d, dir: staging, threads: threads}
	w.flushes.SetLimit(16)
	if err := errors.Join(w.writeModel(ctx, m, sources), w.flushes.Wait()); err != nil {
		return nil, err
	}
	if err := move(d, staging, dir); err != nil {
		return nil, err
	}
	return m, nil
}

// A writer fills a staging folder.
type writer struct {
	disk    disk
	dir     string
	threads int
	flushes errgroup.Group // files go to the disk while the next ones are written
}

func (w *writer) writeModel(ctx context.Context, m *Manifest, sources []Source) error {
	d := newDigest()
	for i, s := range sources {
		r, err := s.Open()
		if err != nil {
			return err
		}
		entry, err := w.writePart(ctx, i, newPart(r, d), s)
		if err != nil {
			return fmt.Errorf("parameter %q at step %d: %w", r.Name, r.Version, err)
		}
		m.Parameters, m.Step = append(m.Parameters, entry), max(m.Step, entry.Version)
	}
	m.Digest = d.String()
	text, err := m.Encode(m)
	if err != nil {
		return err
	}
	return w.writeFile(ManifestName, func(f *os.File) error { return w.disk.write(f, text, 0) })
}

func (w *writer) writePart(ctx context.Context, index int, p *part, s Source) (Parameter, error) {
	const unnamed = "part"
	err := w.writeFile(unnamed, func(f *os.File) error {
		if err := w.disk.write(f, p.header, 0); err != nil {
			return err
		}
		return p.drain(ctx, s, w.threads, func(a *array) error {
			if !a.typ.Finite(a.bytes) {
				return fmt.Errorf("%w: NaN or an infinity in its %s", param.ErrNonFinite, a.name)
			}
			_, _ = a.checksum.Write(a.bytes) // cannot fail
			return w.disk.write(f, a.bytes, a.offset)
		})
	})
	if err != nil {
		return Parameter{}, err
	}
	// A part is named after its contents, so it can only ever take the place
	// of one that is the same. An older model stays whole beside it.
	entry, contents := Parameter{Record: p.record, Checksums: map[string]string{}}, string(p.header)
	for _, a := range p.arrays {
		entry.Checksums[a.name] = Hex(a.checksum.Sum64())
		contents += entry.Checksums[a.name]
	}
	entry.File = fmt.Sprintf("part-%05d-%s.safetensors", index, Hex(xxh3.HashString(contents)))
	return entry, w.disk.rename(filepath.Join(w.dir, unnamed), filepath.Join(w.dir, entry.File))
}

func (w *writer) writeFile(name string, fill func(*os.File) error) error {
	f, err := w.disk.create(filepath.Join(w.dir, name))
	if err != nil {
		return err
	}
	if err := fill(f); err != nil {
		return errors.Join(err, f.Close())
	}
	w.flushes.Go(func() error { return errors.Join(w.disk.sync(f), f.Close()) })
	return nil
}
