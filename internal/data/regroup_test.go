package data

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRegroupGathersGroupsWhateverThePiles(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		// Group -1 is dropped, and some have no records.
		groups := rapid.SliceOfN(rapid.IntRange(-1, 40), 1, 400).Draw(r, "groups")
		c, sizes := numbered(t, len(groups), rapid.SampledFrom([]int{1, 1000, 1 << 20}).Draw(r, "values")), make([]GroupSize, 41)
		var want []int
		for i, group := range groups {
			if group >= 0 {
				check(t, sizes[group].Add(binary.AppendUvarint(nil, uint64(i))))
				want = append(want, i)
			}
		}
		byGroup := func(a, b int) int { return groups[a] - groups[b] }
		slices.SortStableFunc(want, byGroup)
		number := func(record []byte) int {
			i, _ := binary.Uvarint(record)
			return int(i)
		}
		pileBytes := rapid.Int64Range(1, 3000).Draw(r, "pile")
		check(t, c.regroup(sizes, func(record []byte) (int, error) { return groups[number(record)], nil }, pileBytes))
		var got []int
		collect := func(records [][]byte) error {
			for _, record := range records {
				got = append(got, number(record))
			}
			return nil
		}
		if check(t, c.InOrder(collect)); !slices.Equal(got, want) {
			r.Fatalf("in order: %v, want %v", got, want)
		}
		got = nil
		check(t, c.Shuffled(rapid.Uint64().Draw(r, "seed"), 0, 0, collect))
		runs := func(order []int) int {
			return len(slices.CompactFunc(slices.Clone(order), func(a, b int) bool { return byGroup(a, b) == 0 }))
		}
		if runs(got) != runs(want) || !slices.Equal(slices.SortedStableFunc(slices.Values(got), byGroup), want) {
			r.Fatalf("shuffled: %v", got)
		}
	})
}

func TestLargeGroupsMakeSmallWindows(t *testing.T) {
	const groups, rows = 64, 64
	c, sizes := numbered(t, groups*rows, chunkValues), make([]GroupSize, groups)
	for i := range groups * rows {
		check(t, sizes[i%groups].Add(binary.AppendUvarint(nil, uint64(i))))
	}
	i := -1
	check(t, c.Regroup(sizes, func([]byte) (int, error) { i++; return i % groups, nil }))
	if order := epochOrder(t, c, 1, 0); len(order) != groups*rows { // which bounds the records in memory
		t.Errorf("%d records", len(order))
	}
}

func TestAGroupHasLimits(t *testing.T) {
	for size, fit := range map[int]int{1: MaxGroupRecords, maxRecordBytes: maxGroupBytes/maxRecordBytes - 1} {
		var g GroupSize
		var err error
		for record := make([]byte, size); err == nil; {
			err = g.Add(record)
		}
		if g.Records() != int64(fit) || errors.Is(err, ErrLargeGroup) != (size == 1) {
			t.Errorf("%d records of %d bytes, and then %v", g.Records(), size, err)
		}
	}
}
