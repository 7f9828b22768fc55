package data

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// readShape reads the start of an IDX file: how many items it has, and the bytes of each.
func readShape(s *source) (items int64, width int, err error) {
	const unsignedByte = 0x08
	var magic [4]byte
	if _, err := io.ReadFull(s, magic[:]); err != nil || magic[0] != 0 || magic[1] != 0 || magic[3] == 0 {
		return 0, 0, errors.New("neither text nor an IDX file")
	}
	if magic[2] != unsignedByte {
		return 0, 0, fmt.Errorf("IDX values of type 0x%02x are not supported, only unsigned bytes (0x08)", magic[2])
	}
	sizes := make([]uint32, magic[3])
	if err := binary.Read(s, binary.BigEndian, sizes); err != nil {
		return 0, 0, errTruncated
	}
	width = 1
	for _, size := range sizes[1:] {
		if width *= int(size); width == 0 || width > maxRecordBytes {
			return 0, 0, fmt.Errorf("images of shape %v: want from 1 to %d values", sizes[1:], maxRecordBytes)
		}
	}
	return int64(sizes[0]), width, nil
}

// labelsPath returns the labels file that belongs to an images file, or "".
func labelsPath(images string) string {
	name, sibling := splitName(images)
	if !strings.Contains(name, "images") || !strings.Contains(name, "idx") {
		return ""
	}
	name = strings.NewReplacer("images", "labels", "idx2", "idx1", "idx3", "idx1", "idx4", "idx1").Replace(name)
	bare := strings.TrimSuffix(strings.TrimSuffix(name, ".gz"), ".zst")
	for _, candidate := range []string{name, bare, bare + ".gz", bare + ".zst"} {
		if _, err := sizeOf(sibling(candidate)); err == nil {
			return sibling(candidate)
		}
	}
	return ""
}

// withoutLabelFiles drops the files that are read along with their images.
func withoutLabelFiles(paths []string) []string {
	labels := map[string]bool{}
	for _, path := range paths {
		labels[labelsPath(path)] = true
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return labels[path] })
}

func (r *reader) startImages(ctx context.Context) error {
	h := r.header
	items, width, err := readShape(r.source)
	if err != nil {
		return fmt.Errorf("%s: %w", h.Path, err)
	}
	h.Format, h.Label = Format{Name: IDX}, "label"
	h.Columns = []Column{{Name: "pixels", Layout: Bytes, Width: width}}
	if path := labelsPath(h.Path); path != "" {
		if r.labels, err = openSource(ctx, path); err != nil {
			return err
		}
		labels, size, err := readShape(r.labels)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if labels != items || size != 1 {
			return fmt.Errorf("%s has %d labels of %d bytes; want one byte for each of the %d images in %s",
				path, labels, size, items, h.Path)
		}
		h.Columns = append(h.Columns, Column{Name: h.Label})
	}
	done := int64(0)
	r.next = func(b *Block) error {
		if done == items {
			return r.endImages()
		}
		n := int(min(items-done, int64(max(1, blockBytes/width))))
		b.line = done + 1
		done += int64(n)
		return r.readImages(b, n)
	}
	return nil
}

// readImages puts n images into b.text, and after them their labels.
func (r *reader) readImages(b *Block, n int) error {
	b.text = b.text[:0]
	for i, s := range []*source{r.source, r.labels}[:len(r.header.Columns)] {
		width := max(1, r.header.Columns[i].Width)
		start := len(b.text)
		b.text = slices.Grow(b.text, n*width)[:start+n*width]
		got, err := io.ReadFull(s, b.text[start:])
		if errors.Is(err, io.EOF) {
			err = errTruncated
		}
		if err != nil {
			return fmt.Errorf("%s, image %d: %w", s.path, b.line+int64(got/width), explain(err))
		}
	}
	return nil
}

// endImages reads on to the end, where a compressed file has its checksum.
func (r *reader) endImages() error {
	for _, s := range []*source{r.source, r.labels}[:len(r.header.Columns)] {
		_, err := s.ReadByte()
		if err == nil {
			err = errors.New("there are more bytes than its header declares")
		}
		if !errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: %w", s.path, err)
		}
	}
	return io.EOF
}

func (b *Block) splitImages() {
	width, labelled := b.Header.Columns[0].Width, len(b.Header.Columns) > 1
	n := len(b.text) / (width + len(b.Header.Columns) - 1)
	for i := range n {
		first := len(b.cells)
		b.cells = append(b.cells, span{uint32(i * width), uint32((i + 1) * width)})
		if labelled {
			start := len(b.text)
			b.text = strconv.AppendUint(b.text, uint64(b.text[n*width+i]), 10)
			b.cells = append(b.cells, span{uint32(start), uint32(len(b.text))})
		}
		b.addRow(first, b.line+int64(i), nil)
	}
}
