package feature

import (
	"flag"
	"testing"
)

// Property tests try the same cases every time, unless -rapid.seed asks for others.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
