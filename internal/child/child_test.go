package child

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

func shell(t *testing.T, script string, files ...*os.File) *Process {
	p, err := Start("shell", []string{"sh", "-c", script}, nil, files)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAChildInheritsFilesAndEndsWithItsInput(t *testing.T) {
	source, err := os.Open("child.go")
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	p, start := shell(t, "head -c 16 <&3; cat", source), make([]byte, 16)
	if _, err := io.ReadFull(p.Out, start); err != nil || string(start) != "// Package child" {
		t.Errorf("read %q, %v", start, err)
	}
	if err := Stop(time.Minute, p); err != nil {
		t.Error(err)
	}
}

func TestABadEndIsExplained(t *testing.T) {
	for script, want := range map[string]string{
		"echo out of luck >&2; head -c 99999 /dev/zero >&2; exit 3": "exit status 3; it wrote:\nout of luck",
		"kill -9 $$": "it was killed",
	} {
		if err := Stop(time.Minute, shell(t, script)); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 3000 {
			t.Errorf("%s: got %.200v", script, err)
		}
	}
	if err := Stop(0, shell(t, "exec sleep 600")); err == nil || !strings.Contains(err.Error(), "did not exit") {
		t.Errorf("got %v", err)
	}
	if _, err := Start("nobody", []string{"/absent"}, nil, nil); err == nil || !strings.Contains(err.Error(), "start nobody") {
		t.Errorf("got %v", err)
	}
}
