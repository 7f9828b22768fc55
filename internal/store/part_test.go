package store

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/gradmesh/gradmesh/internal/modelfile"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/optim"
)

var sgd = optim.New(optim.SGD, 1)

func valuesOf[T param.Number](t *testing.T, p *Part) (values []T) {
	t.Helper()
	check(t, p.Lend(func(b []byte) { values = slices.Clone(param.Numbers[T](b)) }))
	return values
}

// stepOnce takes one step of a tensor of one value, which starts as 10.
func stepOnce[T param.Number](t *testing.T, c optim.Config, reduce param.Reduce, mode param.Mode, want T, lanes ...T) {
	t.Helper()
	spec := tensorSpec(param.TypeOf[T](), c, 1)
	spec.Init, spec.Reduce = param.Init{Kind: param.Constant, Value: 10}, reduce
	p := build(t, New(Options{}), spec, nil).Part(0)
	check(t, p.Take(treeOf(t, p.Form(), nil, slices.Collect(slices.Chunk(lanes, 1))...), mode, param.Rate{}))
	if got := valuesOf[T](t, p)[0]; got != want || (p.Version() == 0) != (mode == param.Set) {
		t.Errorf("%s, %s, mode %d: got %v at version %d, want %v", spec.Type, c.Rule, mode, got, p.Version(), want)
	}
}

func TestStepsOfEachTypeAndMode(t *testing.T) {
	sum, add, assign := optim.Config{Rule: optim.Sum}, optim.Config{Rule: optim.Add}, optim.Config{Rule: optim.Assign}
	frozen := optim.Config{Frozen: true}
	stepOnce[float64](t, sgd, param.Sum, param.Update, 9-0x1p-40, 1, 0x1p-40)
	stepOnce[float64](t, sum, param.Mean, param.Update, 2e300, 1e300, 3e300)
	stepOnce[float32](t, assign, param.Mean, param.Update, 3e38, 1, 3e38, 3e38)
	stepOnce[int32](t, add, param.Sum, param.Update, math.MinInt32+8, math.MaxInt32, -1)
	stepOnce[uint32](t, sum, param.Sum, param.Update, 1, math.MaxUint32, 2)
	stepOnce[int64](t, assign, param.Sum, param.Update, -1<<62-1, 5, -1<<62-1)
	stepOnce[uint64](t, add, param.Sum, param.Update, 1<<63+11, 1<<63, 1)
	stepOnce[int64](t, frozen, param.Sum, param.Update, 10, 1)

	stepOnce[float32](t, adamW, param.Sum, param.Move, 12, 1, 3)
	stepOnce[float64](t, assign, param.Sum, param.Move, 12, 1, 3)
	stepOnce[float32](t, frozen, param.Sum, param.Move, 10, 1, 3)
	stepOnce[float32](t, adamW, param.Mean, param.Set, 3, 3)
	stepOnce[uint64](t, frozen, param.Sum, param.Set, math.MaxUint64, math.MaxUint64)
}

func TestMoveAndSetLeaveTheStateAlone(t *testing.T) {
	p := build(t, New(Options{}), tensorSpec(param.Float32, adamW, 2), nil).Part(0)
	push(t, p, nil, []float32{1, 2})
	before := contents(t, p, 0, 2, nil)
	for _, mode := range []param.Mode{param.Move, param.Set} {
		check(t, p.Take(treeOf(t, p.Form(), nil, []float32{5, 6}), mode, param.Rate{}))
	}
	before.Arrays[0] = param.Bytes([]float32{5, 6})
	if !sameContents(before, contents(t, p, 0, 2, nil)) {
		t.Error("the state changed, or the values did not")
	}
}

func TestAssignedRowsTakeTheLastPush(t *testing.T) {
	p, _ := declare(t, 0, 1, optim.Config{Rule: optim.Assign})
	push(t, p, []uint64{9}, []float32{9})
	check(t, p.Take(treeOf(t, p.Form(), []uint64{1, 2, 1}, []float32{1, 2, 3}, []float32{4, 5, 6}), param.Update, param.Rate{}))
	if got := pull(t, p, []uint64{1, 2, 9}); !slices.Equal(got, []float32{6, 5, 9}) {
		t.Errorf("got %v", got)
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	s, share := New(Options{}), param.ShareOf(0, 2)
	mine, theirs := idsIn(share, countFrom(nil, 0, 100))[:1], idsIn(param.ShareOf(1, 2), countFrom(nil, 0, 100))[:1]
	both := slices.Concat(mine, theirs)
	table := build(t, s, tableSpec(100, 1, optim.Config{Rule: optim.Adagrad}), &share).Part(0)
	block := build(t, s, tensorSpec(param.Float32, sgd, 1<<16+1), &param.Whole).Part(1)
	ints := build(t, s, tensorSpec(param.Int32, optim.Config{Rule: optim.Add}, 1), nil).Part(0)
	one, two, nan := param.Bytes([]float32{1}), param.Bytes([]float32{1, 1}), param.Bytes([]float32{float32(math.NaN())})
	take := func(p *Part, ids []uint64, mode param.Mode, rateScale float64, values ...float32) error {
		return p.Take(treeOf(t, p.Form(), ids, values, values), mode, param.NewRate(rateScale, false))
	}
	rows := func(ids []uint64, arrays ...[]byte) *param.Block { return &param.Block{IDs: ids, Arrays: arrays} }
	values := func(from, to int, arrays ...[]byte) *param.Block {
		return &param.Block{From: from, To: to, Arrays: arrays}
	}
	_, errIDs := block.SortedIDs()
	_, errShare := s.Build(param.Record{Spec: tableSpec(0, 1, sgd)}, &param.Share{End: param.Shards + 1})
	for name, c := range map[string]struct{ got, want error }{
		"push to another share":  {take(table, both, param.Update, 0, 1, 1), param.ErrInvalid},
		"pull of another share":  {table.Pull(two, both, false), param.ErrInvalid},
		"write to another share": {table.Write(rows(both, two)), param.ErrInvalid},
		"rows overflow":          {take(table, mine, param.Update, 0, 3e38), param.ErrNonFinite},
		"values overflow":        {take(block, nil, param.Update, 0, 3e38), param.ErrNonFinite},
		"move overflows":         {take(block, nil, param.Move, 0, 3e38), param.ErrNonFinite},
		"set a table":            {take(table, mine, param.Set, 0, 1), param.ErrInvalid},
		"move integers":          {take(ints, nil, param.Move, 0, 1), param.ErrInvalid},
		"unknown mode":           {take(block, nil, 3, 0, 1), param.ErrInvalid},
		"rate scale":             {take(block, nil, param.Update, math.NaN(), 1), param.ErrInvalid},
		"long pull":              {block.Pull(two, nil, false), param.ErrShape},
		"id past the bound":      {table.Read(rows([]uint64{100}, one)), param.ErrRange},
		"no arrays":              {table.Read(rows(mine)), param.ErrShape},
		"too many arrays":        {table.Write(rows(mine, one, one, one)), param.ErrShape},
		"long state":             {table.Write(rows(mine, one, two)), param.ErrShape},
		"NaN in the state":       {table.Write(rows(mine, one, nan)), param.ErrNonFinite},
		"before the block":       {block.Write(values(1<<16-1, 1<<16+1, two)), param.ErrRange},
		"after the block":        {block.Read(values(1<<16, 1<<16+2, two)), param.ErrRange},
		"backwards":              {block.Read(values(1<<16+1, 1<<16, nil)), param.ErrRange},
		"long values":            {block.Write(values(1<<16, 1<<16+1, two)), param.ErrShape},
		"lend a table":           {table.Lend(nil), param.ErrInvalid},
		"ids of a tensor":        {errIDs, param.ErrInvalid},
		"no such share":          {errShare, param.ErrInvalid},
	} {
		wantError(t, name, c.got, c.want)
	}
	if _, rows, _ := s.Usage(); rows != 0 || table.Version()+block.Version()+ints.Version() != 0 || valuesOf[float32](t, block)[0] != 0 {
		t.Error("a refusal left a trace")
	}
}

func TestFreeWaitsForCallsAndRefusesLaterOnes(t *testing.T) {
	for _, spec := range []param.Spec{tensorSpec(param.Float32, adamW, 1<<18), tableSpec(0, 1<<10, adamW)} {
		p := build(t, New(Options{Threads: 2}), spec, nil)
		part, ids := p.Part(0), []uint64(nil)
		if spec.Kind == param.Table {
			ids = countFrom(nil, 0, 1<<8)
		}
		tree, dst := treeOf(t, part.Form(), ids, make([]float32, 1<<18)), make([]byte, 4<<18)
		source, release := p.Source()
		defer release()
		var running, ended sync.WaitGroup
		for name, call := range map[string]func() error{
			"take":  func() error { return part.Take(tree, param.Update, param.Rate{}) },
			"pull":  func() error { return part.Pull(dst, ids, false) },
			"write": func() error { return part.Write(&param.Block{Arrays: [][]byte{nil}}) },
		} {
			running.Add(1)
			ended.Go(func() {
				err := call()
				for running.Done(); err == nil; {
					err = call()
				}
				wantError(t, name, err, param.ErrClosed)
			})
		}
		running.Wait()
		p.Free()
		ended.Wait()
		_, err := modelfile.Digest(t.Context(), []modelfile.Source{source}, 1)
		wantError(t, "digest", err, param.ErrClosed)
	}
}
