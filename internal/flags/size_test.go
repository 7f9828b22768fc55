package flags

import "testing"

func TestSizeFlag(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "4096": 4096, "7B": 7, "8GiB": 8 << 30, "8g": 8 << 30, "8Gi": 8 << 30, "1.5 MiB": 3 << 19, "2kB": 2000, "0.1TB": 1e11,
	} {
		var got, again Size
		if err := got.Set(text); err != nil || got != want || again.Set(got.String()) != nil || again != want {
			t.Errorf("%q: got %d, then %d, and %v; want %d", text, got, again, err, want)
		}
	}
	for _, text := range []string{"", "GiB", "-1", "1e3", "NaN", "8 gigs", "1iB", "0.1", "9000000TiB"} {
		if s := new(Size); s.Set(text) == nil {
			t.Errorf("%q was read as %v", text, s)
		}
	}
}
