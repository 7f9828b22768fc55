package data

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

const (
	// windowChunks are shuffled together. From a file sorted by label, a window
	// gets each label's share to within about 2%.
	windowChunks = 512
	chunkValues  = 8192 // about how many ids and numbers a chunk holds
)

// Cache holds opaque records on disk, in chunks of a fixed number of them.
// Its files have no names, so they go with the process however it ends.
// After Finish, any number of goroutines may read it.
type Cache struct {
	chunks, index  *os.File // index has the offset at which each chunk starts, and the end
	toChunks       *bufio.Writer
	toIndex        *bufio.Writer
	chunkRecords   int64
	records, bytes int64
}

// NewCache makes a cache in dir, or in the system's temporary folder, for
// records that hold about recordValues ids and numbers each.
func NewCache(dir string, recordValues int) (*Cache, error) {
	chunks, err := unnamedFile(dir)
	if err != nil {
		return nil, err
	}
	index, err := unnamedFile(dir)
	if err != nil {
		return nil, errors.Join(err, chunks.Close())
	}
	const maxChunkRecords = 256
	return &Cache{
		chunks: chunks, toChunks: bufio.NewWriterSize(chunks, 256<<10),
		index: index, toIndex: bufio.NewWriter(index),
		chunkRecords: int64(min(max(chunkValues/max(recordValues, 1), 1), maxChunkRecords)),
	}, nil
}

func unnamedFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "gradmesh-cache-")
	if err != nil {
		return nil, cacheError(err)
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, cacheError(errors.Join(err, f.Close()))
	}
	return f, nil
}

func cacheError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("record cache (--no-shuffle needs almost none): %w", err)
}

// Append adds a copy of record.
func (c *Cache) Append(record []byte) error {
	if c.records%c.chunkRecords == 0 {
		c.markChunk()
	}
	// A bufio.Writer keeps its first error, so the last write reports for all.
	_, _ = c.toChunks.Write(binary.LittleEndian.AppendUint32(c.toChunks.AvailableBuffer(), uint32(len(record))))
	_, err := c.toChunks.Write(record)
	c.records++
	c.bytes += 4 + int64(len(record))
	return cacheError(err)
}

func (c *Cache) markChunk() {
	_, _ = c.toIndex.Write(binary.LittleEndian.AppendUint64(c.toIndex.AvailableBuffer(), uint64(c.bytes))) // Finish reports it
}

// Finish ends the writing.
func (c *Cache) Finish() error {
	c.markChunk()
	return cacheError(errors.Join(c.toChunks.Flush(), c.toIndex.Flush()))
}

// A CacheSize is what it takes, besides its files, to read a finished cache.
type CacheSize struct{ ChunkRecords, Records int64 }

// Lend returns what Borrow needs in another process. The files stay the cache's.
func (c *Cache) Lend() (CacheSize, []*os.File) {
	return CacheSize{c.chunkRecords, c.records}, []*os.File{c.chunks, c.index}
}

// Borrow returns the cache that was lent, and takes over the files.
func Borrow(l CacheSize, files []*os.File) *Cache {
	return &Cache{chunks: files[0], index: files[1], chunkRecords: l.ChunkRecords, records: l.Records}
}

// Close frees the disk space.
func (c *Cache) Close() error { return errors.Join(c.chunks.Close(), c.index.Close()) }

func (c *Cache) chunkCount() int64 { return (c.records + c.chunkRecords - 1) / c.chunkRecords }

// InOrder passes use the records as they were added, some at a time. They are valid during the call.
func (c *Cache) InOrder(use func(records [][]byte) error) error {
	var w window
	for chunk := range c.chunkCount() {
		if err := w.load(c, chunk); err != nil {
			return err
		}
		if err := use(w.records); err != nil {
			return err
		}
	}
	return nil
}

// Shuffled is InOrder in the order of one epoch: the chunks are permuted, dealt
// into windows of equal size, and the records of each window shuffled.
func (c *Cache) Shuffled(seed uint64, epoch int, use func(records [][]byte) error) error {
	chunkOrder := newDraws(seed, drawChunks).sub(uint64(epoch))
	recordOrder := newDraws(seed, drawWindow).sub(uint64(epoch))
	n := c.chunkCount()
	windows := (n + windowChunks - 1) / windowChunks
	var w window
	var chunks []int64
	for i := range windows {
		chunks = chunks[:0]
		for j := i * n / windows; j < (i+1)*n/windows; j++ {
			chunks = append(chunks, chunkOrder.permute(j, n))
		}
		if err := w.load(c, chunks...); err != nil {
			return err
		}
		order := recordOrder.sub(uint64(i))
		for j := int64(len(w.records)) - 1; j > 0; j-- {
			k := order.below(j, j+1)
			w.records[j], w.records[k] = w.records[k], w.records[j]
		}
		if err := use(w.records); err != nil {
			return err
		}
	}
	return nil
}

// window holds some chunks in memory.
type window struct {
	chunks  [windowChunks][]byte
	records [][]byte
}

func (w *window) load(c *Cache, chunks ...int64) error {
	w.records = w.records[:0]
	var bounds [16]byte
	for i, chunk := range chunks {
		if _, err := c.index.ReadAt(bounds[:], 8*chunk); err != nil {
			return cacheError(err)
		}
		start, end := binary.LittleEndian.Uint64(bounds[:]), binary.LittleEndian.Uint64(bounds[8:])
		w.chunks[i] = slices.Grow(w.chunks[i][:0], int(end-start))[:end-start]
		if _, err := c.chunks.ReadAt(w.chunks[i], int64(start)); err != nil {
			return cacheError(err)
		}
		for rest := w.chunks[i]; len(rest) > 0; {
			end := 4 + binary.LittleEndian.Uint32(rest)
			w.records, rest = append(w.records, rest[4:end]), rest[end:]
		}
	}
	return nil
}
