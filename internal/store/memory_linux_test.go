package store

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

// The kernel lists "dc", for "do not copy", among the flags of such memory.
func TestForkedChildrenDoNotInheritSlabs(t *testing.T) {
	m := mustMap(3*hugePageBytes, true)
	defer m.unmap()
	text, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	at := uintptr(unsafe.Pointer(&m.bytes[0]))
	for _, area := range regexp.MustCompile(`(?ms)^([0-9a-f]+-[0-9a-f]+) .*?^VmFlags:(.*?)$`).FindAllStringSubmatch(string(text), -1) {
		var from, to uintptr
		if _, err := fmt.Sscanf(area[1], "%x-%x", &from, &to); err == nil && from <= at && at < to && slices.Contains(strings.Fields(area[2]), "dc") {
			return
		}
	}
	t.Error("a slab lacks the flag")
}
