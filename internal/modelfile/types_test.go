package modelfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

// A vector is a tensor, named after its type, whose state is the same as its values.
type vector struct {
	typ    param.Type
	rule   optim.Rule
	values []byte
}

func vectorOf[T param.Number](rule optim.Rule, values ...T) vector {
	return vector{param.TypeOf[T](), rule, param.Bytes(values)}
}

func (v vector) Open() (param.Record, error) {
	spec, err := param.Spec{
		Name: string(v.typ), Kind: param.Tensor, Type: v.typ, Shape: []int{len(v.values) / v.typ.Size()},
		Optimizer: optim.Config{Rule: v.rule},
	}.Resolve()
	return param.Record{Spec: spec, Rows: 1}, err
}

func (v vector) Read(b *param.Block) error {
	for _, array := range b.Arrays {
		copy(array, v.values[b.From*v.typ.Size():])
	}
	return nil
}

// everyType has integers with the bits of -0 and of NaN.
func everyType(zero float64) []Source {
	return []Source{
		vectorOf(optim.SGD, float32(zero), 0.1),
		vectorOf(optim.Adagrad, zero, 0.1, 1e300),
		vectorOf[int32](optim.Add, math.MinInt32, -1),
		vectorOf[int64](optim.Sum, math.MinInt64, -1, 1<<53+1),
		vectorOf[uint32](optim.Assign, 1<<31, math.MaxUint32, 7),
		vectorOf[uint64](optim.Add, 1<<63, math.MaxUint64),
	}
}

// Python's safetensors has read these files.
const typesFixture = "testdata/format1-types"

func TestEveryTypeStaysReadable(t *testing.T) {
	var got, want []byte
	for _, s := range everyType(0) {
		want = append(want, s.(vector).values...)
	}
	m, err := Read(t.Context(), typesFixture, 2, func(param.Record) (Sink, error) {
		return func(b *param.Block) error { got = append(got, b.Arrays[0]...); return nil }, nil
	})
	check(t, err)
	if sum := sha256.Sum256(want); !bytes.Equal(got, want) || m.Digest != hex.EncodeToString(sum[:]) {
		t.Errorf("got the values %x with digest %s, want %x with %x", got, m.Digest, want, sum)
	}
}

func TestEveryTypeIsWrittenAsEverWithoutNegativeZeros(t *testing.T) {
	want, err := ReadManifest(typesFixture)
	check(t, err)
	sources := everyType(math.Copysign(0, -1))
	got, err := Save(t.Context(), t.TempDir(), sources, nil, 2)
	check(t, err)
	digest, err := Digest(t.Context(), sources, 2)
	check(t, err)
	// A manifest's checksum covers those of its parts.
	if got.Checksum != want.Checksum || digest != want.Digest {
		t.Errorf("got %+v and digest %s, want %+v", got, digest, want)
	}
}

func TestInfiniteDoubleIsNotSaved(t *testing.T) {
	if _, err := Save(t.Context(), t.TempDir(), everyType(math.Inf(-1))[1:], nil, 1); !errors.Is(err, param.ErrNonFinite) {
		t.Errorf("got error %v", err)
	}
}

// A lost is a source on a server that goes away, before or after it is opened.
type lost struct {
	vector
	opens bool
}

func (l lost) Open() (param.Record, error) {
	if l.opens {
		return l.vector.Open()
	}
	return param.Record{}, param.ErrUnavailable
}

func (lost) Read(*param.Block) error { return param.ErrUnavailable }

func TestFailuresOfSourcesAndSinksComeThrough(t *testing.T) {
	dir := t.TempDir()
	older := saveModel(t, dir, 1)
	for _, opens := range []bool{false, true} {
		sources := []Source{lost{vectorOf[int32](optim.Add, 1), opens}}
		_, errSave := Save(t.Context(), dir, sources, nil, 1)
		_, errDigest := Digest(t.Context(), sources, 1)
		if !errors.Is(errSave, param.ErrUnavailable) || !errors.Is(errDigest, param.ErrUnavailable) {
			t.Errorf("got the errors %v and %v", errSave, errDigest)
		}
		wantFiles(t, dir, older)
	}
	_, err := Read(t.Context(), dir, 1, func(param.Record) (Sink, error) {
		return func(*param.Block) error { return param.ErrLimit }, nil
	})
	if !errors.Is(err, param.ErrLimit) {
		t.Errorf("got error %v", err)
	}
}
