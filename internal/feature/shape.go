package feature

import (
	"bytes"
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A shape is what the sample keeps of a cell that may be text or a list. It
// does not depend on whether the column's kind is given or still to be inferred.
type shape struct {
	tokens, items uint32
	traits        traits
}

type traits uint16

const (
	isSentence traits = 1 << iota
	isAmount          // a number with a unit, or with a sign that is not ASCII's
	hasIntegers
	hasWords
	hasOthers // fractions, or a fault
	hasQuotes
	hasBrackets
	hasBlanks
	hasSeparator // and a bit for each further one of listSeparators

	hasComma = hasSeparator << (len(listSeparators) - 1)
)

func (s shape) is(t traits) bool { return s.traits&t != 0 }

// measureText counts a cell's tokens, and tells a sentence from a name, a date or an address on the web.
func (s *shape) measureText(cell []byte) {
	if isMissingText(cell) {
		return
	}
	var characters, words, numbers int
	for _, is := range tokens(cell) {
		if s.tokens++; is == unspaced {
			characters++
		}
	}
	for piece := range bytes.FieldsSeq(cell) {
		if r, _ := utf8.DecodeRune(piece); unicode.IsLetter(r) {
			words++
		} else if bytes.ContainsAny(piece, "0123456789") {
			numbers++
		}
	}
	if words += characters / 2; words >= 4 && words > 2*numbers {
		s.traits |= isSentence
	}
}

// measureAmount finds a number with decimals or thousands marks, between a few other characters.
func (s *shape) measureAmount(cell []byte) {
	const mostOthers = 8 // bytes
	number := bytes.TrimFunc(cell, func(r rune) bool { return r < '0' || r > '9' })
	if class := parse(number).class; (class == fraction || class == odd) && len(number) < len(cell) && len(cell)-len(number) <= mostOthers {
		s.traits |= isAmount
	}
}

// measureList reads a cell as a list between any separators.
func (s *shape) measureList(cell []byte) {
	l, err := newList(cell, "")
	for i := range len(listSeparators) {
		if c := listSeparators[i]; bytes.IndexByte(cell, c) >= 0 && (c == ',' || !l.bracketed || !bytes.ContainsAny(cell, `'"`)) {
			s.traits |= hasSeparator << i
		}
	}
	if l.bracketed {
		s.traits |= hasBrackets
	}
	if bytes.IndexByte(cell, ' ') >= 0 {
		s.traits |= hasBlanks
	}
	for err == nil {
		var item []byte
		var quoted bool
		if item, quoted, err = l.next(); item == nil {
			break
		}
		class := parseItem(item, quoted).class
		if s.traits |= [classes]traits{whole: hasIntegers, word: hasWords, negative: hasWords, fraction: hasOthers}[class]; quoted {
			s.traits |= hasQuotes
		}
		if class != missing {
			s.items++
		}
	}
	if err != nil {
		s.traits |= hasOthers
	}
}

// putShape measures a cell of a column that is, or may turn out to be, a Sequence or Text.
func (c *sampledColumn) putShape(slot int, cell []byte, kind Kind) {
	class := c.classes[slot]
	if class == missing || class == broken || c.value(slot).isNumber() && bytes.IndexByte(cell, ',') < 0 ||
		!slices.ContainsFunc(cell, func(c byte) bool { return asciiLetters[c] == 0 }) {
		if c.shapes != nil {
			c.shapes[slot] = shape{}
		}
		return
	}
	if c.shapes == nil {
		c.shapes = make([]shape, len(c.classes))
	}
	var s shape
	if kind != Sequence {
		s.measureText(cell)
	}
	if kind == "" {
		s.measureAmount(cell)
	}
	if kind != Text {
		s.measureList(cell)
	}
	c.shapes[slot] = s
}

// shape returns a row's shape. That of a single word or number is not stored.
func (c *sampledColumn) shape(row int) shape {
	switch class := c.classes[row]; {
	case c.shapes != nil && c.shapes[row] != shape{}:
		return c.shapes[row]
	case class == missing:
		return shape{}
	case class == whole:
		return shape{1, 1, hasIntegers}
	case class == fraction:
		return shape{1, 1, hasOthers}
	}
	return shape{1, 1, hasWords}
}

// count returns the number of good rows that have a value, and of which is holds.
func (c *sampledColumn) count(bad []bool, is func(row int, s shape) bool) (n int64) {
	for row := range bad {
		if !bad[row] && c.classes[row] != missing && is(row, c.shape(row)) {
			n++
		}
	}
	return n
}

func (c *sampledColumn) countWith(bad []bool, t traits) int64 {
	return c.count(bad, func(_ int, s shape) bool { return s.is(t) })
}

// A listTally counts a column's cells, read as lists.
type listTally struct {
	bracketed, bare int64  // in brackets; those of them that have words and no quotes
	integers        int64  // of several integers that could not be one number, as 1 234 and 1,5 could
	others          int64  // with anything but integers
	lengths         uint64 // a bit for each number of items, among those in brackets or of integers
}

func (c *sampledColumn) tallyLists(bad []bool) (l listTally) {
	l.others = c.count(bad, func(row int, s shape) bool {
		bracketed, other := s.is(hasBrackets) && !s.is(hasOthers), s.is(hasWords|hasOthers)
		if bracketed {
			l.bracketed++
		}
		if bracketed && other && !s.is(hasQuotes) {
			l.bare++
		}
		if !other && s.items > 1 && c.classes[row] == word {
			l.integers++
		}
		if bracketed || !other {
			l.lengths |= 1 << min(s.items, 63)
		}
		return other
	})
	return l
}

// inferOrdered returns Sequence or Text if the column is plainly that, and otherwise "".
func (c *sampledColumn) inferOrdered(bad []bool, filled int64) Kind {
	if c.shapes == nil {
		return ""
	}
	l := c.tallyLists(bad)
	longest, variety := bits.Len64(l.lengths)-1, bits.OnesCount64(l.lengths)
	switch {
	case !areStrays(filled-l.bracketed, l.bracketed):
	case l.bare > 0 && !areStrays(l.bare, filled-l.bare):
		// Brackets are also put around notes and keys.
		if variety >= 3 && 10*c.countWith(bad, hasComma) >= filled {
			return Sequence
		}
	case variety > 1 || longest > 2 || c.countWith(bad, hasQuotes) > 0: // not (12), [18, 35] or (1024, 768)
		return Sequence
	}
	// Dates, telephone numbers and the like have few parts, and nearly always as many.
	if 10*l.integers >= filled && areStrays(l.others, filled-l.others) && (longest >= 8 || longest >= 4 && variety >= 3) {
		return Sequence
	}
	if filled >= enoughRows && 2*c.countWith(bad, isSentence) >= filled && 2*int64(c.countDistinct(bad)) > filled {
		return Text
	}
	return ""
}

// doubtCategorical says if a column that was inferred to be categorical might be better read otherwise.
func (c *sampledColumn) doubtCategorical(bad []bool, filled int64, distinct int) string {
	if c.shapes == nil || distinct < enoughRows {
		return ""
	}
	switch l := c.tallyLists(bad); {
	case 4*c.countWith(bad, hasSeparator|hasSeparator<<1) >= filled, areStrays(l.others, filled-l.others) && bits.OnesCount64(l.lengths) > 1:
		return "is taken as categorical, though it seems to hold lists; --sequence reads their items"
	case 2*c.count(bad, func(_ int, s shape) bool { return s.items > 2 && s.is(hasOthers) && !s.is(hasWords) }) >= filled:
		return "is taken as categorical, though it seems to hold vectors; list it in a job file, with kind: vector and its width"
	case 2*c.countWith(bad, isAmount) > c.profile(bad)[word]:
		return fmt.Sprintf("is taken as categorical, though it seems to hold amounts such as %.40q; write those like -1234.5", c.word)
	case 2*c.countWith(bad, isSentence) >= filled:
		return "is taken as categorical, as its sentences repeat; --text reads their words"
	}
	return ""
}

// completeOrdered fills in what a Sequence or Text column leaves open.
func (c *sampledColumn) completeOrdered(column *Column, bad []bool, maxLength int) {
	column.MaxLength = cmp.Or(maxLength, column.MaxLength, defaultMaxLength)
	if column.Kind == Text {
		column.Keep = cmp.Or(column.Keep, KeepFirst)
		return
	}
	column.Keep = cmp.Or(column.Keep, KeepLast)
	words := c.countWith(bad, hasWords)
	column.Words = column.Words || words > 0 && !areStrays(words, c.countWith(bad, hasIntegers))
	if !column.Words || column.Separator != "" {
		return
	}
	// One cell cannot tell whether "Science Fiction" is one item or two.
	column.Separator = " "
	split := c.countWith(bad, hasBlanks|hasSeparator*(1<<len(listSeparators)-1))
	for i, separator := range strings.Split(listSeparators, "") {
		if n := c.countWith(bad, hasSeparator<<i); n > 0 && 10*n >= split {
			column.Separator = separator
			break
		}
	}
}

// lengths returns the ids that the good rows keep, in all, and the number of rows that are cut.
func (c *sampledColumn) lengths(column Column, bad []bool) (rows, ids, cut int) {
	for row := range bad {
		if bad[row] {
			continue
		}
		n := int(c.shape(row).items)
		if column.Kind == Text {
			n = int(c.shape(row).tokens)
		}
		if rows, ids = rows+1, ids+min(n, column.MaxLength); n > column.MaxLength {
			cut++
		}
	}
	return rows, ids, cut
}

func (c *sampledColumn) describeOrdered(column Column, bad []bool) (description, doubt string) {
	rows, ids, cut := c.lengths(column, bad)
	if ids == 0 {
		return "no values", "has no values in the sample"
	}
	mean := float64(ids) / float64(rows)
	switch {
	case column.Kind == Text:
		description = fmt.Sprintf("%.1f words and marks a row", mean)
	case column.Words && column.Separator != " ":
		description = fmt.Sprintf("words between %q", column.Separator) // the shapes count their parts
	case column.Words:
		description = fmt.Sprintf("%.1f words a row", mean)
	default:
		description = fmt.Sprintf("%.1f ids a row, unhashed", mean)
	}
	if cut > 0 {
		description += fmt.Sprintf(", %.3g%% cut to the %s %d", 100*float64(cut)/float64(rows), column.Keep, column.MaxLength)
	}
	return description, ""
}
