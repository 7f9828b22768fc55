package model_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/model"
)

func TestEveryWayToPredictAgrees(t *testing.T) {
	m := trained(t, "animal,size,legs\nhen,1.5,2\ncow,9.5,4\nant,0.1,6\n", "features.label", "legs", "features.task", "multiclass")
	if m.Task() != model.Multiclass || m.Width() != 3 || !slices.Equal(m.Columns(), []string{"animal", "size"}) {
		t.Fatal(m.Task(), m.Width(), m.Columns())
	}
	for _, n := range []int{1, 2048, 20001} {
		var rows []model.Row
		var cells [][]string
		text := []string{"size,animal"}
		for i := range n {
			animal, size := []string{"hen", "cow", "ant", "yak", ""}[i%5], fmt.Sprint(float64(i)/1000)
			rows, cells = append(rows, model.Row{"animal": animal, "size": size}), append(cells, []string{animal, size})
			text = append(text, size+","+animal)
		}
		path, got := filepath.Join(t.TempDir(), "rows.csv"), make([]float32, 3*n)
		predictions, err := m.Predict(t.Context(), rows)
		var want []float32
		for _, p := range predictions {
			want = append(want, p.Probabilities...)
		}
		err = errors.Join(err, m.PredictInto(t.Context(), got, slices.Values(cells)), os.WriteFile(path, []byte(strings.Join(text, "\n")), 0o600))
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("%d rows of cells differ (%v)", n, err)
		}

		r, err := m.Read(t.Context(), []string{path}, model.ReadOptions{})
		for got = nil; err == nil; {
			some, filled := make([]float32, 1000), 0
			filled, err = r.Predict(t.Context(), some)
			got = append(got, some[:3*filled]...)
		}
		if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Fatalf("%d rows of a file differ (%v)", n, err)
		}
		r.Close()
	}
}

func TestPredictIntoNamesTheFirstBadRow(t *testing.T) {
	m, dst := load(t, "testdata/format1"), make([]float32, 30000)
	rows := slices.Repeat([][]string{{"red", "1"}}, len(dst))
	for _, c := range []struct {
		dst  []float32
		rows [][]string
	}{{dst[1:], rows}, {dst, rows[1:]}, {dst[:1], [][]string{{"red"}}}} {
		if err := m.PredictInto(t.Context(), c.dst, slices.Values(c.rows)); !errors.Is(err, gradmesh.ErrShape) {
			t.Errorf("%d values for %d rows: %v", len(c.dst), len(c.rows), err)
		}
	}
	for _, bad := range []int{30000, 6145, 6144, 1} {
		rows[bad-1] = []string{"red", "big"}
		if err := m.PredictInto(t.Context(), dst, slices.Values(rows)); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("row %d,", bad)) {
			t.Errorf("row %d: %v", bad, err)
		}
	}
}

func TestACancelledReaderGivesNoMoreRows(t *testing.T) {
	m, path := load(t, "testdata/format1"), filepath.Join(t.TempDir(), "rows.csv")
	if err := os.WriteFile(path, []byte("colour,size\nred,big\n"+strings.Repeat("red,1\n", 50000)), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := m.Read(t.Context(), []string{path}, model.ReadOptions{SkipBadRows: 1})
	if err != nil {
		t.Fatal(err)
	}
	dst := make([]float32, 2)
	if n, err := r.Predict(t.Context(), dst); n != 2 || err != nil || !math.IsNaN(float64(dst[0])) || !(dst[1] > 0) {
		t.Errorf("got %v, %d, %v", dst, n, err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{cancelled, t.Context()} {
		if n, err := r.Predict(ctx, dst); n != 0 || !errors.Is(err, context.Canceled) {
			t.Errorf("got %d rows, %v", n, err)
		}
	}
	r.Close()
	if _, err := r.Predict(t.Context(), dst); !errors.Is(err, gradmesh.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func BenchmarkPredictInto(b *testing.B) {
	names, row := []string{"y"}, []string{}
	for i := range 14 {
		names, row = append(names, fmt.Sprint("c", i)), append(row, []string{"some-category", "12.5"}[i%2])
	}
	line := strings.Join(row, ",")
	m := trained(b, strings.Join(names, ",")+"\n0,"+line+"\n1,"+strings.ReplaceAll(line, "2", "3"), "features.label", "y")
	rows := slices.Repeat([][]string{row}, 100_000)
	for dst := make([]float32, len(rows)); b.Loop(); {
		if err := m.PredictInto(b.Context(), dst, slices.Values(rows)); err != nil {
			b.Fatal(err)
		}
	}
}
