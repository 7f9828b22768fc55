//go:build ctest

package ctest

import (
	"path/filepath"
	"strings"
	"testing"
)

// These are the scenarios that Go and Python play too.
func TestScenarios(t *testing.T) {
	const folder = root + "/testdata/scenarios"
	play := build(t, "cc -std=c99 "+warnings+" "+sanitize+" "+folder+"/play.c", "--cflags --libs")
	files, err := filepath.Glob(folder + "/*.txt")
	if check(t, err); len(files) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, file := range files {
		name, places := filepath.Base(file), map[string]place{"servers": servers}
		if !strings.HasPrefix(name, "several-") {
			places["embedded"] = embedded
		}
		for where, ready := range places {
			t.Run(name+"/"+where, func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				if out := output(t, command(t, play, file, dir, ready(t, dir), ready(t, dir))); out != "" {
					t.Errorf("it printed %q", out)
				}
			})
		}
	}
}
