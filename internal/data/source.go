package data

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/gradmesh/gradmesh/internal/vault"
)

const readBytes = 64 << 10

// source is the content of one file, decompressed.
type source struct {
	*bufio.Reader
	path   string
	file   vault.Reader
	stored sticky // reads file
	zstd   *zstd.Decoder
}

// foreign lists the first bytes of files that would otherwise be taken for broken text.
var foreign = []struct{ magic, name string }{
	{"PAR1\x15", "a Parquet file"},
	{"PK\x03\x04", "a zip archive or an Excel workbook"},
	{"BZh91AY", "compressed with bzip2"},
	{"\xfd7zXZ", "compressed with xz"},
}

func openSource(ctx context.Context, path string) (*source, error) {
	file, err := vault.OpenFile(ctx, path)
	if err != nil {
		return nil, err
	}
	s := &source{path: path, file: file, stored: sticky{r: file}}
	s.Reader = bufio.NewReaderSize(&s.stored, readBytes)
	if err := s.start(); err != nil {
		s.close()
		return nil, fmt.Errorf("%s: %w", path, explain(err))
	}
	return s, nil
}

func (s *source) start() (err error) {
	var content io.Reader
	switch {
	case s.startsWith("\x1f\x8b"):
		content, err = gzip.NewReader(s.Reader)
	case s.startsWith("\x28\xb5\x2f\xfd"), s.startsWith("\x50\x2a\x4d\x18"): // pzstd starts with a skippable frame
		s.zstd, err = zstd.NewReader(s.Reader, zstd.WithDecoderConcurrency(1))
		content = s.zstd
	}
	if err != nil {
		return err
	}
	if content != nil {
		s.Reader = bufio.NewReaderSize(&sticky{r: content}, readBytes)
	}
	for _, f := range foreign {
		if s.startsWith(f.magic) {
			return fmt.Errorf("the file is %s; save it as CSV or TSV, plain or with gzip or zstd", f.name)
		}
	}
	return nil
}

// startsWith leaves a read error to the next read, which meets it again.
func (s *source) startsWith(magic string) bool {
	head, _ := s.Peek(len(magic))
	return bytes.Equal(head, []byte(magic))
}

func (s *source) close() {
	if s.zstd != nil {
		s.zstd.Close()
	}
	_ = s.file.Close() // it was only read
}

var errTruncated = errors.New("the file is cut short")

// explain keeps a decompressor's early end apart from io.ReadFull's.
func explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}

// sticky repeats a reader's first error, which bufio would report only once. It also counts.
type sticky struct {
	r     io.Reader
	bytes int64
	err   error
}

func (s *sticky) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, err = s.r.Read(p)
		s.bytes, s.err = s.bytes+int64(n), explain(err)
	}
	return n, s.err
}

// reader cuts one file into blocks.
type reader struct {
	header *Header
	source *source
	// next fills b.text and b.line with whole records, or returns io.EOF.
	next   func(b *Block) error
	labels *source // of an IDX file
}

var errEmpty = errors.New("the file is empty")

func openFile(ctx context.Context, path string, f Format) (*reader, error) {
	s, err := openSource(ctx, path)
	if err != nil {
		return nil, err
	}
	r := &reader{source: s, header: &Header{Path: path, Format: f, Bytes: s.file.Size()}}
	if f.Name == IDX || f.Name == "" && s.startsWith("\x00\x00") {
		err = r.startImages(ctx)
	} else {
		err = r.startText()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *reader) close() {
	r.source.close()
	if r.labels != nil {
		r.labels.close()
	}
}
