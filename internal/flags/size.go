package flags

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A Size is a number of bytes, written as 8GiB, 1.5GB or 4096.
type Size int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?(b?)$`)

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	m := sizePattern.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return errors.New("a size is a number with a unit, such as 512MiB or 8GB")
	}
	bytes, _ := strconv.ParseFloat(m[1], 64) // too many digits give infinity
	if prefix := m[2]; prefix != "" {
		base := 1024.0
		if m[3] == "" && m[4] != "" {
			base = 1000
		}
		for range 1 + strings.Index("kmgt", prefix) {
			bytes *= base
		}
	}
	if bytes >= math.MaxInt64 || bytes > 0 && bytes < 1 {
		return errors.New("the size is out of range")
	}
	*s = Size(math.Round(bytes))
	return nil
}

func (s *Size) String() string { return strconv.FormatInt(int64(*s), 10) }

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }
