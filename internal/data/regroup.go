package data

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
)

// Limits on a group, which is in memory as a whole.
const (
	// MaxGroupRecords is far lower than memory asks for, since every two of them are compared.
	MaxGroupRecords = 1 << 15
	maxGroupBytes   = 1 << 30
)

// ErrLargeGroup reports a group with more than MaxGroupRecords.
var ErrLargeGroup = fmt.Errorf("a group has more than %d rows, the most that are ranked against each other", MaxGroupRecords)

// A GroupSize measures the records of one group.
type GroupSize struct{ records, bytes uint32 }

// Add counts a record.
func (g *GroupSize) Add(record []byte) error {
	switch {
	case g.records == MaxGroupRecords:
		return ErrLargeGroup
	case int(g.bytes)+lengthBytes+len(record) > maxGroupBytes:
		return fmt.Errorf("a group's rows take more than %d MiB", maxGroupBytes>>20)
	}
	g.records, g.bytes = g.records+1, g.bytes+uint32(lengthBytes+len(record))
	return nil
}

// Records returns how many were added.
func (g GroupSize) Records() int64 { return int64(g.records) }

// Regroup rewrites a finished cache so that each group's records are neighbours,
// and stay so however it is read. Groups come in the order of sizes, and records
// keep theirs within a group. groupOf is called once for each record, in order,
// and returns its group's place in sizes, or -1 to drop it.
func (c *Cache) Regroup(sizes []GroupSize, groupOf func(record []byte) (int, error)) error {
	const pileBytes = 64 << 20
	return c.regroup(sizes, groupOf, pileBytes)
}

// A pile is a run of groups that is sorted in memory. On disk, each of its
// records follows the number of its group within the pile.
type pile struct {
	first, end     int // groups
	offset         int64
	records, bytes int64
	writer         *bufio.Writer
}

const numberBytes = 4

func (p *pile) diskBytes() int64 { return p.bytes + numberBytes*p.records }

// regroup deals the records onto piles and then sorts each, so that it never seeks for one record.
func (c *Cache) regroup(sizes []GroupSize, groupOf func([]byte) (int, error), pileBytes int64) (err error) {
	dealt, err := unnamedFile(c.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cacheError(dealt.Close())) }()
	var piles []pile
	var groups, records, offset int64
	for p := (pile{}); p.end < len(sizes); p = (pile{first: p.end, end: p.end, offset: offset}) {
		for ; p.end < len(sizes) && p.bytes < pileBytes; p.end++ {
			size := sizes[p.end]
			p.records, p.bytes, groups = p.records+size.Records(), p.bytes+int64(size.bytes), groups+min(size.Records(), 1)
		}
		p.writer = bufio.NewWriterSize(io.NewOffsetWriter(dealt, offset), 16<<10)
		piles, records, offset = append(piles, p), records+p.records, offset+p.diskBytes()
	}
	if err := c.deal(piles, groupOf); err != nil {
		return err
	}
	if err := c.restart(int64(c.recordValues) * records / max(groups, 1)); err != nil {
		return err
	}
	var sorted []byte
	for _, p := range piles {
		sorted = slices.Grow(sorted[:0], int(p.bytes))[:p.bytes]
		if err := p.sort(sorted, dealt, sizes[p.first:p.end]); err != nil {
			return cacheError(err)
		}
		rest := sorted
		for _, size := range sizes[p.first:p.end] {
			if size.records > 0 {
				_ = c.Append(rest[:size.bytes]) // Finish reports it
			}
			rest = rest[size.bytes:]
		}
	}
	if err := c.Finish(); err != nil {
		return err
	}
	for _, size := range sizes {
		if size.records > 0 {
			_, _ = c.toIndex.Write(binary.LittleEndian.AppendUint16(c.toIndex.AvailableBuffer(), uint16(size.records)))
		}
	}
	return cacheError(c.toIndex.Flush())
}

// GroupSizes returns the number of records in each group, in the order of an epoch. It reads none of them.
func (c *Cache) GroupSizes(seed uint64, epoch int) (iter.Seq[int], error) {
	sizes := make([]byte, 2*c.size.Entries)
	_, err := c.index.ReadAt(sizes, 8*(c.chunkCount()+1))
	return func(yield func(int) bool) {
		for entry := range c.Order(seed, epoch, 0) {
			if !yield(int(binary.LittleEndian.Uint16(sizes[2*entry:]))) {
				return
			}
		}
	}, cacheError(err)
}

func (c *Cache) deal(piles []pile, groupOf func([]byte) (int, error)) error {
	return c.InOrder(func(records [][]byte) error {
		for _, record := range records {
			group, err := groupOf(record)
			if err != nil {
				return err
			} else if group < 0 {
				continue
			}
			i, _ := slices.BinarySearchFunc(piles, group+1, func(p pile, end int) int { return p.end - end })
			w := piles[i].writer
			_, _ = w.Write(binary.LittleEndian.AppendUint32(w.AvailableBuffer(), uint32(group-piles[i].first)))
			if err := writeRecord(w, record); err != nil {
				return err
			}
		}
		return nil
	})
}

// restart empties the cache, to take groups of about so many values each.
func (c *Cache) restart(groupValues int64) error {
	for _, f := range []*os.File{c.chunks, c.index} {
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return cacheError(err)
		}
		if err := f.Truncate(0); err != nil {
			return cacheError(err)
		}
	}
	// Where one group overfills a chunk, fewer chunks fill a window.
	window := min(max(windowChunks*chunkValues/max(groupValues, 1), 1), windowChunks)
	c.bytes, c.size = 0, CacheSize{ChunkEntries: chunkEntries(groupValues), WindowChunks: window, Grouped: true}
	return nil
}

// sort reads the pile into dst, group by group.
func (p *pile) sort(dst []byte, dealt *os.File, sizes []GroupSize) error {
	if err := p.writer.Flush(); err != nil {
		return err
	}
	next := make([]uint32, len(sizes)) // where each group's next record goes
	for i := 1; i < len(sizes); i++ {
		next[i] = next[i-1] + sizes[i-1].bytes
	}
	r := bufio.NewReaderSize(io.NewSectionReader(dealt, p.offset, p.diskBytes()), readBytes)
	var head [numberBytes + lengthBytes]byte
	for range p.records {
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return err
		}
		at, length := &next[binary.LittleEndian.Uint32(head[:])], head[numberBytes:]
		record := dst[*at:][:lengthBytes+binary.LittleEndian.Uint32(length)]
		if _, err := io.ReadFull(r, record[copy(record, length):]); err != nil {
			return err
		}
		*at += uint32(len(record))
	}
	return nil
}
