package data

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAnOutlineCoversASmallFileAndSamplesALargeOne(t *testing.T) {
	const large = wholeFileBytes + 1
	for _, c := range []struct {
		files, size int
		found       map[int64]bool // whether a change at that offset is
	}{
		{1, 5 << 20, map[int64]bool{0: true, 3_000_001: true, 5<<20 - 1: true}},
		{1, large, map[int64]bool{0: true, sampleBytes: false, (large - sampleBytes) / 3: true, large - 1: true}},
		{3000, 1 << 20, map[int64]bool{1 << 19: false, 1<<20 - 1: true}},
	} {
		dir := t.TempDir()
		f, err := os.Create(filepath.Join(dir, "changing"))
		check(t, err)
		check(t, f.Truncate(int64(c.size)))
		check(t, os.WriteFile(filepath.Join(dir, "other"), []byte("a"), 0o600))
		files := Files{Headers: slices.Repeat([]*Header{{Path: filepath.Join(dir, "other"), Bytes: 1}}, c.files)}
		files.Headers[0] = &Header{Path: f.Name(), Bytes: int64(c.size)}
		before, err := files.Outline(t.Context())
		check(t, err)
		for offset, want := range c.found {
			_, err := f.WriteAt([]byte{1}, offset)
			check(t, err)
			after, err := files.Outline(t.Context())
			if check(t, err); (after[0] != before[0]) != want {
				t.Errorf("byte %d of %d, among %d files: found is not %v", offset, c.size, c.files, want)
			}
			before = after
		}
		check(t, f.Close())
	}
}
