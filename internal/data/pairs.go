package data

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
)

// A libsvm or libffm row has a label, a query and then its bags.
const firstBag = 2

var (
	libsvmLine = regexp.MustCompile(`^([^\s:,;]+(\s+|$))?(qid:\S+\s*)?(\d+:[^\s:,;]+(\s+|$))*$`)
	libffmLine = regexp.MustCompile(`^([^\s:,;]+(\s+|$))?(qid:\S+\s*)?(\d+:\d+:[^\s:,;]+(\s+|$))*$`)
)

// pairLines returns the first lines that tell whether a file is libsvm or libffm, without comments.
func pairLines(head []byte) (lines [][]byte) {
	const enoughLines = 20
	for line := range bytes.Lines(head) {
		line = bytes.TrimSpace(line[:indexOrEnd(line, '#')])
		// A label alone fits any format, so it counts only as the first line.
		if len(line) > 0 && len(lines) < enoughLines && (len(lines) == 0 || bytes.ContainsAny(line, ": \t,;")) {
			lines = append(lines, line)
		}
	}
	return lines
}

// startsAsPairs is false of a header, or of a row of a table.
func startsAsPairs(lines [][]byte) bool {
	return len(lines) == 0 || bytes.IndexByte(lines[0], ':') >= 0 || isNumber(lines[0]) && bytes.IndexByte(lines[0], ',') < 0
}

// recognisePairs returns the format that the first line and most others fit, if any.
func recognisePairs(lines [][]byte) string {
	fits := func(pattern *regexp.Regexp) bool {
		n, pairs := 0, false
		for _, line := range lines {
			if pattern.Match(line) {
				n++
				pairs = pairs || bytes.IndexByte(line, ':') >= 0
			}
		}
		return pairs && 2*n >= len(lines) && pattern.Match(lines[0]) && startsAsPairs(lines)
	}
	switch {
	case fits(libsvmLine):
		return LibSVM
	case fits(libffmLine):
		return LibFFM
	}
	return ""
}

// libffmColumns has every field that a file may use; most of them stay empty.
var libffmColumns = sync.OnceValue(func() []Column {
	columns := []Column{{Name: "label"}, {Name: "qid", Layout: Group}}
	for i := range maxFields {
		columns = append(columns, Column{Name: "field" + strconv.Itoa(i), Layout: Pairs})
	}
	return columns
})

func (h *Header) startPairs() {
	h.Format, h.Label = Format{Name: h.Format.Name}, "label"
	h.Columns = []Column{{Name: "label"}, {Name: "qid", Layout: Group}, {Name: "features", Layout: Pairs}}
	if h.Format.Name == LibFFM {
		h.Columns = libffmColumns()
	}
}

// fieldPair is one id:weight of a libffm row.
type fieldPair struct {
	field int
	pair  span
}

// splitPairs splits libsvm or libffm, leaving out comments and blank lines.
func (b *Block) splitPairs() {
	text, line := b.text, b.line
	var pairs []fieldPair
	for pos := 0; pos < len(text); line++ {
		end := pos + bytes.IndexByte(text[pos:], '\n')
		rest := trim(text, span{uint32(pos), uint32(pos + indexOrEnd(text[pos:end], '#'))})
		var err error
		if end-pos > maxRecordBytes {
			err = errTooLong
		}
		if pos = end + 1; rest.start == rest.end {
			continue
		}
		var label, query span
		if word, after := nextWord(text, rest); bytes.IndexByte(text[word.start:word.end], ':') < 0 {
			label, rest = word, after
		}
		if word, after := nextWord(text, rest); bytes.HasPrefix(text[word.start:word.end], []byte("qid:")) {
			query, rest = span{word.start + uint32(len("qid:")), word.end}, after
		}
		first := len(b.cells)
		b.cells = append(b.cells, label, query)
		if b.Header.Format.Name == LibSVM {
			b.cells = append(b.cells, rest)
		} else if err == nil {
			pairs, err = appendFieldPairs(pairs[:0], text, rest)
			b.addFields(first+firstBag, pairs)
		}
		b.addRow(first, line, err)
	}
}

// nextWord cuts the first word from s, which starts with no blank.
func nextWord(text []byte, s span) (word, rest span) {
	end := s.start
	for end < s.end && !isSpace(text[end]) {
		end++
	}
	return span{s.start, end}, trim(text, span{end, s.end})
}

func appendFieldPairs(pairs []fieldPair, text []byte, rest span) ([]fieldPair, error) {
	for rest.start < rest.end {
		var s span
		s, rest = nextWord(text, rest)
		word := text[s.start:s.end]
		digits, field := leadingDigits(word), 0
		if digits == 0 || digits == len(word) || word[digits] != ':' || bytes.IndexByte(word[digits+1:], ':') < 0 {
			return pairs, fmt.Errorf("%.40q is not field:id:weight", word)
		}
		for _, c := range word[:digits] {
			if field = 10*field + int(c-'0'); field >= maxFields {
				return pairs, fmt.Errorf("%.40q: fields must be below %d", word, maxFields)
			}
		}
		pairs = append(pairs, fieldPair{field, span{s.start + uint32(digits) + 1, s.end}})
	}
	return pairs, nil
}

// addFields makes a cell of each field's pairs. Where a field has several, they are joined at the end of b.text.
func (b *Block) addFields(first int, pairs []fieldPair) {
	slices.SortStableFunc(pairs, func(x, y fieldPair) int { return x.field - y.field })
	for len(pairs) > 0 {
		n := 1
		for n < len(pairs) && pairs[n].field == pairs[0].field {
			n++
		}
		cell := pairs[0].pair
		if n > 1 {
			cell.start = uint32(len(b.text))
			for _, p := range pairs[:n] {
				b.text = append(append(b.text, b.text[p.pair.start:p.pair.end]...), ' ')
			}
			cell.end = uint32(len(b.text) - 1)
		}
		for len(b.cells) < first+pairs[0].field {
			b.cells = append(b.cells, span{})
		}
		b.cells, pairs = append(b.cells, cell), pairs[n:]
	}
}
