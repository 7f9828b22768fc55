package trace

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAFullTraceSaysSoAndNamesStayText(t *testing.T) {
	const workers, name = MaxSpans / 1000, "a \"layer\"\n]}"
	f, err := Create(filepath.Join(t.TempDir(), "trace.json"))
	if err != nil {
		t.Fatal(err)
	}
	p, err := f.Join(0, workers, []string{"cpu:0"})
	if err != nil {
		t.Fatal(err)
	}
	for range 3000 {
		p.Track(0).Span("forward", name, time.Now(), time.Now(), nil)
	}
	err = errors.Join(p.Close(), f.Finish())
	text, unread := os.ReadFile(f.Path)
	var file struct{ TraceEvents []struct{ Name string } }
	if err := errors.Join(err, unread, json.Unmarshal(text, &file)); err != nil {
		t.Fatal(err)
	}
	spans := 0
	for _, e := range file.TraceEvents {
		if e.Name == "forward "+name {
			spans++
		}
	}
	if spans != 1000 || strings.Count(string(text), "the trace is full") != 1 {
		t.Errorf("%d spans, ending in %s", spans, text[len(text)-200:])
	}
}
