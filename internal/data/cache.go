package data

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
)

const (
	// windowChunks are shuffled together. From a file sorted by label, a window
	// gets each label's share to within about 2%.
	windowChunks = 512
	chunkValues  = 8192 // about how many ids and numbers a chunk holds
	lengthBytes  = 4    // before each record
)

// Cache holds opaque records on disk, in chunks of a fixed number of entries.
// An entry is a record or, after Regroup, all the records of a group.
// Its files have no names, so they go with the process however it ends.
// After Finish, any number of goroutines may read it.
type Cache struct {
	chunks, index *os.File // index has the offset at which each chunk starts, the end, and then any groups' sizes
	size          CacheSize

	// For writing.
	toChunks, toIndex *bufio.Writer
	dir               string
	recordValues      int
	bytes             int64
}

// A CacheSize is what it takes, besides its files, to read a finished cache.
type CacheSize struct {
	Entries, ChunkEntries, WindowChunks int64
	Grouped                             bool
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
	return &Cache{
		chunks: chunks, toChunks: bufio.NewWriterSize(chunks, 256<<10),
		index: index, toIndex: bufio.NewWriter(index),
		dir: dir, recordValues: recordValues,
		size: CacheSize{ChunkEntries: chunkEntries(int64(recordValues)), WindowChunks: windowChunks},
	}, nil
}

func chunkEntries(entryValues int64) int64 {
	const most = 256
	return min(max(chunkValues/max(entryValues, 1), 1), most)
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
	if c.size.Entries%c.size.ChunkEntries == 0 {
		c.markChunk()
	}
	c.size.Entries++
	c.bytes += lengthBytes + int64(len(record))
	return writeRecord(c.toChunks, record)
}

func writeRecord(w *bufio.Writer, record []byte) error {
	// A bufio.Writer keeps its first error, so the last write reports for all.
	_, _ = w.Write(binary.LittleEndian.AppendUint32(w.AvailableBuffer(), uint32(len(record))))
	_, err := w.Write(record)
	return cacheError(err)
}

// appendRecords cuts up what writeRecord wrote.
func appendRecords(dst [][]byte, written []byte) [][]byte {
	for len(written) > 0 {
		end := lengthBytes + binary.LittleEndian.Uint32(written)
		dst, written = append(dst, written[lengthBytes:end]), written[end:]
	}
	return dst
}

func (c *Cache) markChunk() {
	_, _ = c.toIndex.Write(binary.LittleEndian.AppendUint64(c.toIndex.AvailableBuffer(), uint64(c.bytes))) // Finish reports it
}

// Finish ends the writing.
func (c *Cache) Finish() error {
	c.markChunk()
	return cacheError(errors.Join(c.toChunks.Flush(), c.toIndex.Flush()))
}

// Lend returns what Borrow needs in another process. The files stay the cache's.
func (c *Cache) Lend() (CacheSize, []*os.File) {
	return c.size, []*os.File{c.chunks, c.index}
}

// Borrow returns the cache that was lent, and takes over the files.
func Borrow(l CacheSize, files []*os.File) *Cache {
	return &Cache{chunks: files[0], index: files[1], size: l}
}

// Close frees the disk space.
func (c *Cache) Close() error { return errors.Join(c.chunks.Close(), c.index.Close()) }

func (c *Cache) chunkCount() int64 {
	return (c.size.Entries + c.size.ChunkEntries - 1) / c.size.ChunkEntries
}

// InOrder passes use the records as they were added, some at a time. They are valid during the call.
func (c *Cache) InOrder(use func(records [][]byte) error) error {
	var w window
	for chunk := range c.chunkCount() {
		if err := w.load(c, chunk); err != nil {
			return err
		}
		if err := use(w.records(c)); err != nil {
			return err
		}
	}
	return nil
}

// window holds some chunks in memory.
type window struct {
	bytes            []byte
	entries, grouped [][]byte
}

func (w *window) records(c *Cache) [][]byte {
	if !c.size.Grouped {
		return w.entries
	}
	w.grouped = w.grouped[:0]
	for _, group := range w.entries {
		w.grouped = appendRecords(w.grouped, group)
	}
	return w.grouped
}

// load keeps the chunks in one buffer. With one for each, all would grow to the largest group's size.
func (w *window) load(c *Cache, chunks ...int64) error {
	var starts, sizes [windowChunks]int64
	var bounds [16]byte
	total := 0
	for i, chunk := range chunks {
		if _, err := c.index.ReadAt(bounds[:], 8*chunk); err != nil {
			return cacheError(err)
		}
		starts[i] = int64(binary.LittleEndian.Uint64(bounds[:]))
		sizes[i] = int64(binary.LittleEndian.Uint64(bounds[8:])) - starts[i]
		total += int(sizes[i])
	}
	if cap(w.bytes) < total {
		w.bytes = make([]byte, total+total/16)
	}
	w.entries = w.entries[:0]
	for i, free := 0, w.bytes; i < len(chunks); i, free = i+1, free[sizes[i]:] {
		if _, err := c.chunks.ReadAt(free[:sizes[i]], starts[i]); err != nil {
			return cacheError(err)
		}
		w.entries = appendRecords(w.entries, free[:sizes[i]])
	}
	return nil
}
