package checkpoint

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/vault"
)

// A Sink takes in a parameter, or one server's share of it. Calls come several at a time.
type Sink interface {
	// ReadPiece is the reverse of Source.WritePiece. What it reads has not been
	// verified yet. Bytes that cannot be right are an Unsound.
	ReadPiece(n int, r io.Reader) error
	// SetRates gives the Contents.Rates of the server that wrote the given share, unless it had none.
	SetRates(s *Share, rates []float64)
}

// Unsound says what is wrong with a piece.
type Unsound string

func (u Unsound) Error() string { return string(u) }

// Load verifies the files that have anything of a share, and hands their
// contents to sinks, one for each parameter. A checksum comes out only at the
// end of its file, so after an error the caller must discard what they took.
func (m *Manifest) Load(ctx context.Context, v vault.Vault, share param.Share, sinks []Sink, threads int) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(max(1, threads))
	for i := range m.Shares {
		for _, f := range m.Shares[i].files(m.Parameters) {
			if f.shards.First < share.End && share.First < f.shards.End {
				r := reader{manifest: m, share: &m.Shares[i], file: f, path: m.Name + "/" + f.name, sinks: sinks}
				group.Go(func() error { return r.read(groupCtx, v) })
			}
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Verify checks all of a checkpoint's files, in little memory.
func (m *Manifest) Verify(ctx context.Context, v vault.Vault, threads int) error {
	return m.Load(ctx, v, param.Whole, nil, threads)
}

// Inspect reads and verifies the checkpoint whose own folder is dir.
func Inspect(ctx context.Context, dir string, threads int) (*Manifest, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	v, err := vault.Open(ctx, filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	defer v.Close()
	m, err := Read(ctx, v, filepath.Base(dir))
	if err != nil {
		return nil, err
	}
	return m, m.Verify(ctx, v, threads)
}

// A reader makes the pass over one file.
type reader struct {
	manifest *Manifest
	share    *Share
	file     *file
	path     string
	sinks    []Sink
}

func (r *reader) read(ctx context.Context, v vault.Vault) error {
	in, err := open(ctx, v, r.path)
	if err != nil {
		return err
	}
	defer in.Close()
	want := r.share.Files[r.file.name]
	if in.Size() != want.Size {
		return modelfile.Corrupt(r.path, "the file has %d bytes, not %d", in.Size(), want.Size)
	}
	hash := xxh3.New()
	err = r.pass(bufio.NewReaderSize(io.TeeReader(in, hash), int(min(want.Size, bufferBytes))))
	switch {
	case errors.As(err, new(Unsound)):
		return modelfile.Corrupt(r.path, "%v", err)
	case err != nil:
		return fmt.Errorf("%s: %w", r.path, err)
	case modelfile.Hex(hash.Sum64()) != want.Checksum:
		return modelfile.Corrupt(r.path, "its checksum does not match")
	}
	return nil
}

func (r *reader) pass(in io.Reader) error {
	want, _ := r.file.layout.Header()
	header := make([]byte, len(want))
	if _, err := io.ReadFull(in, header); err != nil {
		return err
	}
	if !bytes.Equal(header, want) {
		return Unsound("the header does not match the manifest")
	}
	if r.sinks == nil {
		_, err := io.Copy(io.Discard, in)
		return err
	}
	for _, p := range r.file.pieces {
		if err := r.readPiece(p, in); err != nil {
			return fmt.Errorf("parameter %q: %w", r.manifest.Parameters[p.parameter].Name, err)
		}
	}
	return nil
}

func (r *reader) readPiece(p piece, in io.Reader) error {
	if p.number != ratesPiece {
		return r.sinks[p.parameter].ReadPiece(p.number, in)
	}
	rates := make([]float64, r.share.Tables[r.manifest.Parameters[p.parameter].Name].IdleSteps)
	_, err := io.ReadFull(in, param.Bytes(rates))
	r.sinks[p.parameter].SetRates(r.share, rates)
	return err
}
