package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"math"
	"strconv"
	"strings"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/gradmesh/gradmesh/internal/kernel"
	"github.com/gradmesh/gradmesh/internal/parallel"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/update"
)

// blockValues is about how many values are in memory at a time, with their
// ids and state.
const blockValues = 1 << 17

// A part is the layout of one parameter's file, and a pass over it: block by
// block, with the arrays of a block handled side by side.
type part struct {
	record param.Record
	header []byte
	size   int64
	arrays []*array // the ids if there are any, the values, the state
	block  param.Block
}

// An array is one safetensors entry.
type array struct {
	name     string
	perRow   bool
	offset   int64 // in the file, of the current block
	checksum *xxh3.Hasher
	digest   hash.Hash // of the values only

	// The current block's share, and the same memory as bytes.
	floats []float32 // nil for the ids
	bytes  []byte
}

const (
	idsName    = "ids"
	valuesName = "values"
)

// newPart returns a part whose pass adds its values to d.
func newPart(r param.Record, d digest) *part {
	p := &part{record: r}
	var entries []string
	add := func(name string, perRow bool) *array {
		shape := append([]int(nil), r.Shape...)
		if r.Bound() == 0 {
			shape[0] = r.Rows
		}
		dtype, size := "F32", 4*int64(r.Rows)
		if name == idsName {
			dtype, size = "U64", 2*size
		}
		if perRow {
			shape = shape[:len(shape)-1]
		} else {
			size *= int64(r.Dim())
		}
		entries = append(entries, fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%d,%d]}`,
			name, dtype, joinInts(shape), p.size, p.size+size))
		a := &array{name: name, perRow: perRow, offset: p.size, checksum: xxh3.New()}
		p.arrays, p.size = append(p.arrays, a), p.size+size
		return a
	}
	if r.Bound() == 0 {
		add(idsName, true)
	}
	add(valuesName, false).digest = d
	for _, slot := range update.SlotsOf(r.Optimizer) {
		add(slot.Name, slot.PerRow)
	}

	text := "{" + strings.Join(entries, ",") + "}"
	text += strings.Repeat(" ", -(8+len(text))&63) // the data starts on a cache line
	p.header = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	p.size += int64(len(p.header))
	for _, a := range p.arrays {
		a.offset += int64(len(p.header))
	}
	return p
}

func joinInts(ints []int) string {
	texts := make([]string, len(ints))
	for i, n := range ints {
		texts[i] = strconv.Itoa(n)
	}
	return strings.Join(texts, ",")
}

// eachBlock calls fn with p.block sized for each block in turn.
func (p *part) eachBlock(ctx context.Context, fn func(*param.Block) error) error {
	dim, total, length := p.record.Dim(), p.record.Rows*p.record.Dim(), blockValues
	if dim <= length {
		length -= length % dim
	}
	b := &p.block
	for b.From = 0; b.From < total; b.From = b.To {
		if err := ctx.Err(); err != nil {
			return err
		}
		b.To, b.Arrays = min(b.From+length, total), b.Arrays[:0]
		for _, a := range p.arrays {
			n := b.To - b.From
			if a.perRow {
				n = b.To/dim - b.From/dim
			}
			a.offset += int64(len(a.bytes))
			if a.name == idsName {
				b.IDs, a.bytes = sized(b.IDs, n)
			} else {
				a.floats, a.bytes = sized(a.floats, n)
				b.Arrays = append(b.Arrays, a.floats)
			}
		}
		if err := fn(b); err != nil {
			return err
		}
	}
	return nil
}

// sized returns n numbers, in buf if they fit, and the same memory as bytes:
// little-endian, on every machine that Gradmesh runs on.
func sized[T float32 | uint64](buf []T, n int) ([]T, []byte) {
	if cap(buf) < n {
		buf = make([]T, n)
	}
	return buf[:n], unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(buf))), n*int(unsafe.Sizeof(T(0))))
}

// eachArray calls fn on the arrays side by side, and returns the first error.
func (p *part) eachArray(threads int, fn func(*array) error) error {
	errs := make([]error, len(p.arrays))
	parallel.For(threads, len(errs), func(i int) { errs[i] = fn(p.arrays[i]) })
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *array) finite() bool { return kernel.Peak(a.floats) <= math.MaxFloat32 }

// absorb adds the current block to the digest. It turns -0 into +0 in the
// block itself; no rule can tell the two apart.
func (a *array) absorb() {
	kernel.Shift(a.floats, a.floats, 0)
	if a.digest != nil {
		a.digest.Write(a.bytes)
	}
}

// A digest is SHA-256 over the values of each parameter, in name order.
type digest struct{ hash.Hash }

func newDigest() digest { return digest{sha256.New()} }

func (d digest) String() string { return hex.EncodeToString(d.Sum(nil)) }
