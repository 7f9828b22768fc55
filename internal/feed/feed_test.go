package feed

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/data"
	"github.com/gradmesh/gradmesh/internal/feature"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files writes each text to a file of its own, named f0, f1 and so on.
func files(t testing.TB, texts ...string) (paths []string) {
	dir := t.TempDir()
	for i, text := range texts {
		paths = append(paths, filepath.Join(dir, "f"+strconv.Itoa(i)))
		check(t, os.WriteFile(paths[i], []byte(text), 0o644))
	}
	return paths
}

func open(t testing.TB, c Config) *Set {
	t.Helper()
	s, err := Open(t.Context(), c)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func drain(s *Stream, use func(*feature.Batch)) error {
	defer s.Close()
	for {
		b, err := s.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		use(b)
	}
}

func text(t *testing.T, s *Stream) string {
	t.Helper()
	var out strings.Builder
	check(t, drain(s, func(b *feature.Batch) { fmt.Fprintf(&out, "{%d %v %v %v}\n", b.N, b.Labels, b.Weights, b.Columns) }))
	return out.String()
}

func everything(t *testing.T, s *Set) string {
	t.Helper()
	return text(t, s.Train(t.Context(), 1, 100)) + text(t, s.Valid(t.Context(), 100))
}

// clicks returns rows of y, user_id, price, city and a long note.
func clicks(n int) (rows [][]string) {
	r := rand.New(rand.NewPCG(1, 2))
	for range n {
		rows = append(rows, []string{
			strconv.Itoa(r.IntN(2)), strconv.Itoa(r.IntN(300)), fmt.Sprint(float64(r.IntN(900)) / 4),
			[]string{"Rome", "New York", ""}[r.IntN(3)], strings.Repeat("z", 100+r.IntN(200)),
		})
	}
	return rows
}

func table(rows [][]string, line func([]string) string) string {
	var out strings.Builder
	for _, row := range slices.Concat([][]string{{"y", "user_id", "price", "city", "note"}}, rows) {
		out.WriteString(line(row))
	}
	return out.String()
}

func commas(row []string) string { return strings.Join(row, ",") + "\n" }

func TestBatchesDependOnRecordsAlone(t *testing.T) {
	rows := clicks(1500)
	plain := table(rows, commas)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := io.WriteString(w, plain)
	check(t, errors.Join(err, w.Close()))
	dirty := slices.Concat(rows[:700], [][]string{{"1", "2"}, {"", "1", "1", "", ""}, {"1", "1", "dear", "", ""}, {"?!", "1", "1", "", ""}}, rows[700:])
	for _, c := range []Config{{Shuffle: true}, {}, {Holdout: "last:20%"}} {
		c.Train, c.Spec.Label, c.Seed, c.Threads, c.SkipBadRows = files(t, plain), "y", 3, 1, 4
		first := open(t, c)
		want := everything(t, first)
		for name, texts := range map[string][]string{
			"compressed": {zipped.String()},
			"bad rows":   {table(dirty, commas)},
			"three files, each its own way": {
				table(rows[:1], func(r []string) string { return "\"" + strings.Join(r, `", "`) + "\"\r\n" }),
				table(rows[1:900], func(r []string) string { return strings.ReplaceAll(strings.Join(r, ";"), ".", ",") + "\n" }),
				table(rows[900:], func(r []string) string { return strings.Join(slices.Concat(r[2:], r[:2]), "\t") + "\n" }),
			},
			"other spellings and order": {table(rows, func(r []string) string {
				if r[0] == "y" {
					return "note,city,price,user_id,y\n"
				}
				return fmt.Sprintf("%s,%s,%se+0,%s.0,+%s\n", r[4], map[bool]string{true: "NA"}[r[3] == ""]+r[3], r[2], r[1], r[0])
			})},
		} {
			c := c
			c.Train, c.Threads = files(t, texts...), 7
			s := open(t, c)
			if everything(t, s) != want || s.TrainRecords != first.TrainRecords || name == "bad rows" && s.Skipped() != 4 {
				t.Errorf("%s, shuffle %v, holdout %q: other batches, or %d skipped", name, c.Shuffle, c.Holdout, s.Skipped())
			}
			c.Spec, c.Format, c.Holdout = s.Encoder.Spec(), s.Format, s.Holdout
			if everything(t, open(t, c)) != want {
				t.Errorf("%s, shuffle %v: the resolved settings give other batches", name, c.Shuffle)
			}
		}
	}
}

// numbered returns data sorted by label, whose one column is the record's number.
func numbered(t *testing.T, n int) Config {
	out := []byte("y,n\n")
	for i := range n {
		out = strconv.AppendInt(append(out, byte('0'+2*i/n), ','), int64(i), 10)
		out = append(out, '\n')
	}
	return Config{Train: files(t, string(out)), Threads: 2, Spec: feature.Spec{Label: "y", Columns: []feature.Column{{Name: "n", Kind: feature.ID}}}}
}

func numbers(t *testing.T, s *Stream) (ids []uint64) {
	t.Helper()
	check(t, drain(s, func(b *feature.Batch) {
		if len(ids)%64 != 0 {
			t.Fatal("a batch before the last is not full")
		}
		ids = append(ids, b.Columns[0].IDs...)
	}))
	return ids
}

func TestEveryRecordIsUsedOnce(t *testing.T) {
	for _, c := range []struct {
		n       int
		shuffle bool
		holdout string
		valid   int
	}{
		{1000, true, "", 100}, {1000, false, "", 100}, {1000, true, "last:25%", 250}, {1000, false, "50%", 500},
		{1024, true, "none", 0}, {10, true, "", 0}, {10, true, "10%", 1}, {2, false, "", 0},
	} {
		config := numbered(t, c.n)
		config.Shuffle, config.Holdout = c.shuffle, c.holdout
		s := open(t, config)
		train, valid := numbers(t, s.Train(t.Context(), 0, 64)), numbers(t, s.Valid(t.Context(), 64))
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(train, valid))))
		if len(valid) != c.valid || len(train) != c.n-c.valid || len(all) != c.n || slices.IsSorted(train) == c.shuffle ||
			s.Estimated || s.TrainRecords != int64(len(train)) || s.ValidRecords != int64(len(valid)) {
			t.Errorf("%+v: %d to train and %d to validate, said to be %d and %d", c, len(train), len(valid), s.TrainRecords, s.ValidRecords)
		}
	}
}

func TestStreamingReadsOnlyTheStart(t *testing.T) {
	const n = 280_000
	c := numbered(t, n)
	if _, err := Open(t.Context(), c); err == nil || !strings.Contains(err.Error(), `first 131072 rows is "0"`) {
		t.Errorf("one label in the prefix: %v", err)
	}
	c.Spec.Positive, c.Train = "1", append(c.Train, files(t, "y,n\n2,0\n")...)
	s := open(t, c)
	if !s.Estimated || s.ValidRecords != 25_000 || s.TrainRecords < 230_000 || s.TrainRecords > 280_000 {
		t.Errorf("%d to train (estimated: %v) and %d to validate", s.TrainRecords, s.Estimated, s.ValidRecords)
	}
	seen := 0
	err := drain(s.Train(t.Context(), 0, 1000), func(b *feature.Batch) { seen += b.N })
	if seen != n-25_000 || err == nil || !strings.Contains(err.Error(), `line 2, column "y": the label "2" is not one of the training labels`) {
		t.Errorf("after %d records: %v", seen, err)
	}
}

func TestBadInputSaysWhereAndWhy(t *testing.T) {
	const good = "y,w,x\n0,1,1\n1,1,2\n0,1,3\n1,1,4\n"
	for _, c := range []struct {
		train, valid string
		config       Config
		want         string
		isSetting    bool
	}{
		{train: good + "1,1,many\n", want: `f0, line 6, column "x": "many" is not a number`},
		{train: good + ",1,1\n", want: `f0, line 6, column "y": the label is missing`},
		{train: good + "1,-1,1\n", want: `f0, line 6, column "w": the weight -1 is negative`},
		{train: good + "1,inf,1\n", want: `column "w": "inf" is not a finite number`},
		{train: good + "1,,1\n", want: `column "w": the value is missing`},
		{train: good + "1\n1\n", config: Config{SkipBadRows: 1}, want: "line 7"},
		{train: good + "1\n", valid: good + "1\n", config: Config{SkipBadRows: 1}, want: "one bad row more than --skip-bad-rows 1"},
		{train: good, valid: "y,x\n-1,1\n", want: `line 2, column "y": the label "-1" is not one of the training labels "0", "1"`},
		{train: good, valid: "y,z\n1,1\n", want: `no column "x" among "y", "z"`},
		{train: good, valid: "y,x\n", want: "no rows of data"},
		{train: "y,w,x\n", want: "no rows of data"},
		{train: "y,w,x\n0,-1,1\n1,-1,1\n", config: Config{SkipBadRows: 9}, want: "no good rows"},
		{train: good, config: Config{Holdout: "last:1%"}, want: "leaves 4 to train on and 0 to validate on"},
		{train: "0,1,1\n1,1,2\n", want: "read as having no header", isSetting: true},
		{train: good, valid: good, config: Config{Holdout: "10%"}, want: "not both", isSetting: true},
	} {
		c.config.Train, c.config.Spec, c.config.Shuffle = files(t, c.train), feature.Spec{Label: "y", Weight: "w"}, true
		if c.valid != "" {
			c.config.Valid = files(t, c.valid)
		}
		_, err := Open(t.Context(), c.config)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, data.ErrSetting) != c.isSetting {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestUselessFilesNameTheCause(t *testing.T) {
	for _, c := range []struct {
		text string
		spec feature.Spec
		want string
	}{
		{"y,w,x\n0,0,1\n1,0,2\n", feature.Spec{Label: "y", Weight: "w"}, `column "w": every weight is 0`},
		{"7 20 0\n8 30 1\n", feature.Spec{Label: "3"}, "does it need --delimiter?"},
	} {
		if _, err := Open(t.Context(), Config{Train: files(t, c.text), Spec: c.spec}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestEachFormatGivesItsBatch(t *testing.T) {
	images := filepath.Join(t.TempDir(), "images-idx3")
	check(t, os.WriteFile(images, []byte("\x00\x00\x08\x02\x00\x00\x00\x02\x00\x00\x00\x05\x00\x02\x00\x02\x00\x02\x02\x00\x00\x02"), 0o644))
	check(t, os.WriteFile(filepath.Join(filepath.Dir(images), "labels-idx1"), []byte("\x00\x00\x08\x01\x00\x00\x00\x02\x09\x03"), 0o644))
	for _, c := range []struct {
		paths []string
		want  string
	}{
		{
			files(t, "+1 qid:1 0:1 18446744073709551615:0.5\n-1 # none\n"),
			"binary [{features bag 0}] {2 [1 0] [1 1] [{[0 18446744073709551615] [0 2 2] [1 0.5] []}]}",
		},
		{
			files(t, "1 10:5:1 2:6:2\n0 2:7:1 2:8:1\n"),
			"binary [{field2 bag 0} {field10 bag 0}] {2 [1 0] [1 1] [{[6 7 8] [0 1 3] [2 1 1] []} {[5] [0 1 1] [1] []}]}",
		},
		{[]string{images}, "multiclass [{pixels vector 5}] {2 [1 0] [1 1] [{[] [] [] [-1 1 -1 1 -1 1 1 -1 -1 1]}]}"},
	} {
		s := open(t, Config{Train: c.paths})
		spec := s.Encoder.Spec()
		var columns []string
		for _, column := range spec.Columns {
			columns = append(columns, fmt.Sprintf("{%s %s %d}", column.Name, column.Kind, column.Width))
		}
		if got := fmt.Sprint(spec.Task, " ", columns, " ", everything(t, s)); got != c.want+"\n" {
			t.Errorf("got  %swant %s", got, c.want)
		}
		if everything(t, open(t, Config{Train: c.paths, Spec: spec, Format: s.Format})) != everything(t, s) {
			t.Errorf("%s: the resolved settings give other batches", s.Format.Name)
		}
	}
}

func TestHeaderOfNumbersIsKnownByTheLabel(t *testing.T) {
	s := open(t, Config{Train: files(t, "0,1,kind\n5,6,a\n7,8,b\n"), Spec: feature.Spec{Label: "kind"}})
	if s.TrainRecords != 2 || !*s.Format.Header {
		t.Errorf("%d records", s.TrainRecords)
	}
}

func TestAdultIsInferred(t *testing.T) {
	var done, total int64
	s := open(t, Config{
		Train: []string{"../../examples/adult/train.csv.gz"}, Spec: feature.Spec{Label: "income"}, Shuffle: true, Threads: 2,
		Progress: func(d, t int64) { done, total = d, t },
	})
	var numeric []string
	for _, c := range s.Encoder.Spec().Columns {
		if c.Kind == feature.Numeric {
			numeric = append(numeric, c.Name)
		}
	}
	got := fmt.Sprintf("%s %v %d %.4f %v", s.Encoder.Spec().Positive, numeric, s.TrainRecords+s.ValidRecords, s.Encoder.Labels().Mean, s.Warnings)
	if want := ">50K [age capital_gain capital_loss education_num fnlwgt hours_per_week] 32561 0.2408 []"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if done != total || total == 0 {
		t.Errorf("progress ended at %d of %d", done, total)
	}
}

func TestCancellingStopsTheReading(t *testing.T) {
	for _, shuffle := range []bool{true, false} {
		c := numbered(t, 1000)
		c.Shuffle = shuffle
		s := open(t, c)
		s.Train(t.Context(), 0, 1).Close() // returns with most batches unmade
		ctx, cancel := context.WithCancel(t.Context())
		if err := drain(s.Train(ctx, 0, 1), func(*feature.Batch) { cancel() }); !errors.Is(err, context.Canceled) {
			t.Errorf("stream: %v", err)
		}
		cancel()
		if _, err := Open(ctx, c); !errors.Is(err, context.Canceled) {
			t.Errorf("open: %v", err)
		}
	}
}

// BenchmarkEpoch reads lines in the shape of Criteo's: a label, 13 counts and 26 hex ids.
func BenchmarkEpoch(b *testing.B) {
	const lines = 200_000
	r := rand.New(rand.NewPCG(1, 2))
	var out []byte
	for range lines {
		out = append(out, byte('0'+r.IntN(2)))
		for range 13 {
			out = fmt.Appendf(out, "\t%d", r.IntN(1<<r.IntN(14)))
		}
		for range 26 {
			out = fmt.Appendf(out, "\t%08x", r.Uint32())
		}
		out = append(out, '\n')
	}
	paths := files(b, string(out))
	for _, shuffle := range []bool{false, true} {
		b.Run(map[bool]string{false: "text", true: "cache"}[shuffle], func(b *testing.B) {
			s := open(b, Config{Train: paths, Spec: feature.Spec{Label: "1"}, Holdout: "none", Shuffle: shuffle, Threads: 2})
			for b.Loop() {
				check(b, drain(s.Train(b.Context(), 0, 1024), func(*feature.Batch) {}))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*lines), "ns/line")
		})
	}
}

// The records fill two windows of the shuffle, so a batch is gathered from both.
func TestAPartIsASliceOfItsBatch(t *testing.T) {
	lines := []byte("y,n\n")
	for i := range 140_003 {
		lines = fmt.Appendf(lines, "%d,n%d\n", i%2, i)
	}
	s := open(t, Config{Train: files(t, string(lines)), Spec: feature.Spec{Label: "y"}, Holdout: "none", Shuffle: true, Threads: 1})
	part := func(n int) (first, end int) { return n / 8, n * 7 / 8 }
	whole := s.Train(t.Context(), 1, 1000)
	defer whole.Close()
	check(t, drain(s.TrainFrom(t.Context(), 1, 0, 1000, part), func(b *feature.Batch) {
		all, err := whole.Next()
		check(t, err)
		if first, end := part(all.N); b.Before != first || b.After != all.N-end || !slices.Equal(b.Columns[0].IDs, all.Columns[0].IDs[first:end]) {
			t.Fatalf("of %d examples, got %d after %d", all.N, b.N, b.Before)
		}
	}))
	if _, err := whole.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("the parts ended early: %v", err)
	}
}
