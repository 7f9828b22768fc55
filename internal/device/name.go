package device

import (
	"fmt"
	"strconv"
	"strings"
)

// A Name stands for a GPU, or for one compute thread on the processor.
type Name struct {
	GPU    bool
	Number int
}

// MaxNumber is the highest number that a device may have.
const MaxNumber = 1023

// ParseName reads cpu:N or cuda:N. Without its number, a name means number 0.
func ParseName(text string) (Name, error) {
	kind, digits, numbered := strings.Cut(text, ":")
	if !numbered {
		digits = "0"
	}
	number, err := strconv.ParseUint(digits, 10, 31)
	if kind != "cpu" && kind != "cuda" || err != nil || number > MaxNumber {
		return Name{}, fmt.Errorf("unknown device %q; want cpu:N or cuda:N, with N from 0 to %d", text, MaxNumber)
	}
	return Name{kind == "cuda", int(number)}, nil
}

func (n Name) String() string {
	if n.GPU {
		return fmt.Sprint("cuda:", n.Number)
	}
	return fmt.Sprint("cpu:", n.Number)
}
