package main

import (
	"os/exec"
	"testing"
)

func TestAShellReadsAPrintedWordAsItWas(t *testing.T) {
	for _, word := range []string{"etcd://127.0.0.1:2379/@job", "etcd://[::1]:2379/@job", "my token", "it's", "$HOME/*", "~", ""} {
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+shellWord(word)).Output()
		if err != nil || string(got) != "<"+word+">" {
			t.Errorf("%q came back as %s, %v", word, got, err)
		}
	}
}
