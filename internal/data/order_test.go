package data

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestPermuteIsAPermutation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, d := rapid.Int64Range(1, 2000).Draw(t, "n"), draws(rapid.Uint64().Draw(t, "key"))
		seen := make([]bool, n)
		for i := range n {
			seen[d.permute(i, n)] = true
		}
		if i := slices.Index(seen, false); i >= 0 {
			t.Fatalf("nothing goes to %d", i)
		}
	})
}

func held(s Split, n int64) (records []int64) {
	for i := range n {
		if s.Holds(i) {
			records = append(records, i)
		}
	}
	return records
}

func TestHoldoutTakesItsShare(t *testing.T) {
	for _, c := range []struct {
		text    string
		n, want int64
	}{{"10%", 10, 1}, {"10%", 1000, 100}, {"75%", 1000, 750}, {"0.5%", 1000, 5}, {"last:20%", 1003, 201}, {"none", 100, 0}} {
		h, err := ParseHoldout(c.text)
		check(t, err)
		got := held(h.Split(1, c.n), c.n+50)
		if int64(len(got)) != c.want || h.Last && got[0] != c.n-c.want {
			t.Errorf("%s of %d: holds %v, want %d", c.text, c.n, got, c.want)
		}
	}
	tenth := Holdout{Millionths: Million / 10}
	if slices.Equal(held(tenth.Split(1, 1000), 1000), held(tenth.Split(2, 1000), 1000)) {
		t.Error("the seed does not change the hold-out")
	}
	if got := held(tenth.Split(1, 10_000).Thin(7), 10_000); len(got) != 7 || got[6] < 8500 {
		t.Errorf("thinned to 7 over all the records: %v", got)
	}
	for _, text := range []string{"10", "0%", "100%", "-5%", "NaN%", "first:10%"} {
		if _, err := ParseHoldout(text); !errors.Is(err, ErrSetting) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestSampleIsUniform(t *testing.T) {
	const size, n = 2000, 100_000
	sample := make([]float64, size)
	for i := range int64(n) {
		if slot := SampleSlot(1, i, size); slot >= 0 {
			sample[slot] = float64(i) / n
		}
	}
	slices.Sort(sample)
	for i, x := range sample {
		if math.Abs(x-float64(i)/size) > 0.044 { // Kolmogorov's bound at one in a thousand
			t.Fatalf("quantile %v is at %v", float64(i)/size, x)
		}
	}
}

func numbered(t *testing.T, n, recordValues int) *Cache {
	dir := t.TempDir()
	c, err := NewCache(dir, recordValues)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	for i := range n {
		check(t, c.Append(binary.AppendUvarint(nil, uint64(i))))
	}
	check(t, c.Finish())
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("a killed process would leave %v behind (%v)", entries, err)
	}
	return c
}

func epochOrder(t *testing.T, c *Cache, seed uint64, epoch int) (order []int) {
	check(t, c.Shuffled(seed, epoch, 0, func(records [][]byte) error {
		if len(records) > windowChunks*int(c.size.ChunkEntries) {
			t.Errorf("%d records are in memory at once", len(records))
		}
		for _, r := range records {
			i, _ := binary.Uvarint(r)
			order = append(order, int(i))
		}
		return nil
	}))
	return order
}

func TestShufflingMixesASortedFile(t *testing.T) {
	const n, batch = 50_003, 1000
	c := numbered(t, n, chunkValues/8)
	order := epochOrder(t, c, 1, 0)
	for start := 0; start+batch <= n; start += batch {
		early := len(slices.DeleteFunc(slices.Clone(order[start:start+batch]), func(i int) bool { return i >= n/2 }))
		if early < 400 || early > 600 { // four standard errors of window and batch together
			t.Errorf("the batch at %d has %d records from the first half", start, early)
		}
	}
	if slices.Equal(order, epochOrder(t, c, 1, 1)) || slices.Equal(order, epochOrder(t, c, 2, 0)) {
		t.Error("the epoch or the seed does not change the order")
	}
	slices.Sort(order)
	if len(order) != n || len(slices.Compact(order)) != n {
		t.Error("not every record is used exactly once")
	}
}

func TestSkippingLeavesTheRestOfAnEpoch(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		n := rapid.IntRange(1, 400).Draw(r, "records")
		c, seed := numbered(t, n, chunkValues/rapid.IntRange(1, 9).Draw(r, "chunk")), rapid.Uint64().Draw(r, "seed")
		c.size.WindowChunks = rapid.Int64Range(1, 9).Draw(r, "window")
		skip := rapid.IntRange(0, n).Draw(r, "skip")
		var read, listed []int
		check(t, c.Shuffled(seed, 2, int64(skip), func(records [][]byte) error {
			for _, record := range records {
				i, _ := binary.Uvarint(record)
				read = append(read, int(i))
			}
			return nil
		}))
		for i := range c.Order(seed, 2, int64(skip)) {
			listed = append(listed, int(i))
		}
		if want := epochOrder(t, c, seed, 2)[skip:]; !slices.Equal(read, want) || !slices.Equal(listed, want) {
			r.Fatalf("read %v and listed %v, want %v", read, listed, want)
		}
	})
}

func TestOrderIsFrozen(t *testing.T) {
	got := epochOrder(t, numbered(t, 5000, chunkValues/4), 7, 3)[:6]
	if want := []int{3476, 3003, 1157, 219, 2991, 2443}; !slices.Equal(got, want) {
		t.Errorf("order %v, want %v", got, want)
	}
	if got, want := held(Holdout{Millionths: Million / 10}.Split(7, 40), 40), []int64{7, 19, 24, 32}; !slices.Equal(got, want) {
		t.Errorf("hold-out %v, want %v", got, want)
	}
}
