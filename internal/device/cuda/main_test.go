//go:build linux && !nocuda

package cuda

import (
	"flag"
	"log"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/device/cuda/standin"
)

var (
	realGPU = flag.Bool("gpu", false, "use NVIDIA's driver, not the stand-in, and leave out the tests named Host")
	machine *standin.Machine
)

// TestMain picks the driver. Tests named Host need the stand-in or the toolkit,
// and say nothing more for having a GPU.
func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	if *realGPU {
		skip := flag.Lookup("test.skip").Value
		err = skip.Set(strings.TrimSuffix("^TestHost|"+skip.String(), "|"))
	} else {
		machine, err = standin.Load()
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openForTest(t testing.TB) *Device {
	t.Helper()
	d, err := Open(0)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}
