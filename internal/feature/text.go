package feature

import (
	"iter"
	"unicode"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// role is what a character does in text. Format 1 freezes the roles, and with
// them the tokens.
type role uint8

const (
	gap      role = iota // between tokens
	letter               // or digit: neighbours make one token
	unspaced             // a token by itself, of a script that does not mark its words
	symbol               // a token by itself
	attached             // to the character before it
	unseen               // steers only how text is drawn
)

// known are the characters whose properties count. One that Unicode added later
// takes its role from its block or is a letter without case, whichever version
// of Unicode the program is built with.
var known = rangetable.Assigned("15.0.0")

var unspacedBlocks = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x0e00, Hi: 0x0eff, Stride: 1}, // Thai, Lao
		{Lo: 0x1000, Hi: 0x109f, Stride: 1}, // Myanmar
		{Lo: 0x1780, Hi: 0x17ff, Stride: 1}, // Khmer
		{Lo: 0x1950, Hi: 0x19df, Stride: 1}, // Tai Le, New Tai Lue
		{Lo: 0x1a20, Hi: 0x1aaf, Stride: 1}, // Tai Tham
		{Lo: 0x1b00, Hi: 0x1b7f, Stride: 1}, // Balinese
		{Lo: 0x2e80, Hi: 0x312f, Stride: 1}, // radicals, kana, Bopomofo
		{Lo: 0x3190, Hi: 0xa4cf, Stride: 1}, // Han, Yi
		{Lo: 0xa980, Hi: 0xa9ff, Stride: 1}, // Javanese, Myanmar
		{Lo: 0xaa60, Hi: 0xaadf, Stride: 1}, // Myanmar, Tai Viet
		{Lo: 0xf900, Hi: 0xfaff, Stride: 1}, // Han
		{Lo: 0xff66, Hi: 0xff9f, Stride: 1}, // half-width kana
	},
	R32: []unicode.Range32{
		{Lo: 0x1aff0, Hi: 0x1b16f, Stride: 1}, // kana
		{Lo: 0x20000, Hi: 0x3ffff, Stride: 1}, // Han
	},
}

const (
	zeroWidthSpace  = 0x200b
	zeroWidthJoiner = 0x200d
)

func isPicture(r rune) bool  { return r >= 0x1f000 && r <= 0x1faff || r >= 0x2190 && r <= 0x2bff }
func isFlagHalf(r rune) bool { return r >= 0x1f1e6 && r <= 0x1f1ff }

// asciiLetters has each letter and digit in lower case, and zero for the rest.
var asciiLetters = func() (lower [256]byte) {
	for c := range rune(utf8.RuneSelf) {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			lower[c] = byte(unicode.ToLower(c))
		}
	}
	return lower
}()

// classify returns a character's role, and the character that stands for it in a token.
func classify(r rune) (role, rune) {
	switch {
	case r >= 0xff01 && r <= 0xff5e: // full-width ASCII
		return classify(r - 0xff01 + '!')
	case r < utf8.RuneSelf && asciiLetters[r] != 0:
		return letter, rune(asciiLetters[r])
	case r > ' ' && r < unicode.MaxASCII:
		return symbol, r
	case r <= 0xa0 || r == zeroWidthSpace:
		return gap, r
	case r >= 0x4e00 && r <= 0x9fff: // most of Han, without a search
		return unspaced, r
	case r == '‘' || r == '’':
		return symbol, '\''
	case r == '“' || r == '”':
		return symbol, '"'
	case r == 'ς': // Σ at the end of a word
		return letter, 'σ'
	case r >= 0x1f3fb && r <= 0x1f3ff, r >= 0xe0020 && r <= 0xe007f, r == 0xff9e || r == 0xff9f:
		return attached, r // skin tones, the tags of flags, and half-width voicing
	case r >= 0x1f000 && r <= 0x1faff:
		return symbol, r
	case r >= 0xfe00 && r <= 0xfe0f, r >= 0xe0100 && r <= 0xe01ef: // variation selectors
		return unseen, r
	}
	if unicode.Is(known, r) {
		switch {
		case unicode.IsLetter(r):
			r = knownLower(r)
		case unicode.IsMark(r):
			return attached, r
		case unicode.IsPunct(r) || unicode.IsSymbol(r):
			return symbol, r
		case unicode.IsSpace(r):
			return gap, r
		case unicode.Is(unicode.Cf, r):
			return unseen, r
		}
	}
	if unicode.Is(unspacedBlocks, r) {
		return unspaced, r
	}
	return letter, r
}

func knownLower(r rune) rune {
	if lower := unicode.ToLower(r); lower != r && unicode.Is(known, lower) {
		return lower
	}
	return r
}

// A tokenizer splits text, in form NFC, into words and marks.
type tokenizer struct{ rest []byte }

// next appends the next token to dst, and returns the role of its first character: gap at the end.
func (t *tokenizer) next(dst []byte) ([]byte, role) {
	text, first := t.rest, gap
	var last rune
	var marked, joining bool
	for len(text) > 0 {
		if c := asciiLetters[text[0]]; c != 0 && first <= letter {
			dst, text, first = append(dst, c), text[1:], letter
			continue
		}
		if text[0] == ' ' {
			if text = text[1:]; first != gap {
				break
			}
			continue
		}
		r, size := utf8.DecodeRune(text)
		is, r := classify(r)
		continues := first == gap || is == attached || is == unseen || is == letter && first == letter ||
			joining && isPicture(r) || isFlagHalf(last) && isFlagHalf(r) && len(dst) == size
		if !continues {
			break
		}
		text = text[size:]
		if is == unseen {
			joining = r == zeroWidthJoiner && first == symbol
		} else if is != gap {
			if first == gap {
				first = min(is, symbol)
			}
			dst, last, marked, joining = utf8.AppendRune(dst, r), r, marked || is == attached, false
		}
	}
	// A small letter may combine with a mark where its capital does not.
	if t.rest = text; marked && first == letter {
		dst = append(dst[:0], norm.NFC.String(string(dst))...)
	}
	return dst, first
}

// tokens gives the id and the role of each token of valid UTF-8.
func tokens(text []byte) iter.Seq2[uint64, role] {
	return func(yield func(uint64, role) bool) {
		t := tokenizer{text}
		for _, c := range text {
			if c >= utf8.RuneSelf {
				t.rest = norm.NFC.Bytes(text)
				break
			}
		}
		var room [64]byte
		for token, is := t.next(room[:0]); is != gap && yield(xxh3.Hash(token), is); {
			token, is = t.next(token[:0])
		}
	}
}

// isMissingText knows only those words for a missing value that no one would write as a message.
func isMissingText(cell []byte) bool {
	return len(cell) == 0 || string(cell) == `\N` || string(cell) == "<NA>" || string(cell) == "#N/A"
}

func (w *idWriter) addText(cell []byte) error {
	if !utf8.Valid(cell) {
		return errNotUTF8
	}
	if isMissingText(cell) {
		return nil
	}
	for id := range tokens(cell) {
		if !w.add(id) {
			break
		}
	}
	return nil
}
