package feature

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gradmesh/gradmesh/internal/data"
)

const (
	openers, closers = "[({", "])}"
	listSeparators   = "|;," // besides blanks; the likelier one is to stand inside a word, the later
)

var (
	errOpenList   = errors.New("the list has no closing bracket; was it cut short?")
	errNestedList = errors.New("the list holds lists; want a flat one")
	errNoList     = errors.New("text follows a closing quote, as in a JSON object; want a list")
	errElided     = errors.New(`the list has "..." in place of its middle, as NumPy prints long arrays; save it with tolist()`)
)

func isBlank(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

// An itemList is a cell of a Sequence column, to be read item by item.
type itemList struct {
	rest      []byte
	separator byte // 0 for a blank or any of listSeparators
	bracketed bool // commas then separate too
}

func newList(cell []byte, separator string) (itemList, error) {
	l := itemList{rest: cell}
	if separator != "" {
		l.separator = separator[0]
	}
	if len(cell) <= longestMarker && parse(cell).class == missing {
		return itemList{}, nil
	}
	cell = withoutConstructor(cell)
	i := strings.IndexByte(openers, cell[0])
	switch {
	case i < 0:
	case l.separator != 0 && l.separator != ' ' && l.separator != ',' && bytes.IndexByte(cell, l.separator) >= 0 &&
		bytes.IndexByte(cell, closers[i]) < len(cell)-1:
		// The bracket belongs to the first word, as in [REC]|Up.
	case cell[len(cell)-1] == closers[i]:
		l.rest, l.bracketed = cell[1:len(cell)-1], true
	case bytes.IndexByte(cell, closers[i]) < 0:
		return l, errOpenList
	}
	return l, nil
}

// withoutConstructor leaves the brackets of a list that Python or R printed as a call.
func withoutConstructor(cell []byte) []byte {
	if cell[len(cell)-1] != ')' {
		return cell
	}
	switch name, arguments, _ := bytes.Cut(cell, []byte("(")); string(name) {
	case "c", "set":
		return cell[len(name):]
	case "array", "tensor": // the list may be followed by its type
		if end := bytes.LastIndexByte(arguments, ']'); end > 0 && arguments[0] == '[' {
			return arguments[:end+1]
		}
	}
	return cell
}

func (l *itemList) separates(c byte) bool {
	switch {
	case c == ',':
		return l.separator == 0 || l.separator == ',' || l.bracketed
	case isBlank(c):
		return l.separator == 0 || isBlank(l.separator)
	case l.separator == 0:
		return c == '|' || c == ';'
	}
	return c == l.separator
}

// next cuts off an item, without its blanks and quotes. It returns nil at the end.
func (l *itemList) next() (item []byte, quoted bool, err error) {
	rest := l.rest
	for len(rest) > 0 && (isBlank(rest[0]) || l.separates(rest[0])) {
		rest = rest[1:]
	}
	if len(rest) == 0 {
		return nil, false, nil
	}
	if end := quotedEnd(rest); end > 0 && (end == len(rest) || l.bracketed || l.separates(rest[end])) {
		if l.rest = rest[end:]; len(l.rest) > 0 && !isBlank(l.rest[0]) && !l.separates(l.rest[0]) {
			return nil, false, errNoList
		}
		return unescape(rest[:end]), true, nil
	}
	end := 1
	for end < len(rest) && (rest[end]-'0' <= 9 || !l.separates(rest[end])) {
		end++
	}
	for l.rest = rest[end:]; isBlank(rest[end-1]); {
		end--
	}
	switch item = rest[:end]; {
	case !l.bracketed:
	case strings.IndexByte(openers, item[0]) >= 0:
		return nil, false, errNestedList
	case string(item) == "...":
		return nil, false, errElided
	case bytes.HasPrefix(item, []byte("np.")) && item[end-1] == ')': // NumPy 2 writes np.int64(7) and np.str_('a')
		if _, inner, _ := bytes.Cut(item[:end-1], []byte("(")); len(inner) > 0 && quotedEnd(inner) == len(inner) {
			return unescape(inner), true, nil
		} else if len(inner) > 0 {
			item = inner
		}
	}
	return item, false, nil
}

// quotedEnd returns the length of the quoted string that text starts with, or 0.
func quotedEnd(text []byte) int {
	if quote := text[0]; quote == '\'' || quote == '"' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case quote:
				return i + 1
			}
		}
	}
	return 0
}

// unescape reads a quoted string as Python or JSON writes it.
func unescape(quoted []byte) []byte {
	inner := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(inner, '\\') < 0 {
		return inner
	}
	if quoted[0] == '\'' {
		quoted = []byte(`"` + requote.Replace(string(inner)) + `"`)
	}
	var text string
	if !utf8.Valid(inner) || json.Unmarshal(quoted, &text) != nil {
		return inner
	}
	return append([]byte{}, text...)
}

var requote = strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `"`, `\"`, `\x`, `\u00`)

// parseItem reads an item as identify reads a category. An item in quotes is missing only if it is empty.
func parseItem(item []byte, quoted bool) value {
	if n, digits := leadingNumber(item); digits == len(item) && digits > 0 && digits <= safeDigits && item[0] != '0' {
		return value{whole, n}
	}
	v := identify(item)
	switch {
	case !quoted && string(item) == "None":
		return value{}
	case quoted && v.class == missing && len(item) > 0:
		return value{word, hashWord(item)}
	}
	return v
}

// idWriter appends a cell's ids to a record, and keeps to the column's MaxLength.
type idWriter struct {
	dst        []byte
	start      int // of the cell's ids in dst
	most       int // bytes
	keepsFirst bool
	cut        bool
}

// add reports whether further ids can matter.
func (w *idWriter) add(id uint64) bool {
	if size := len(w.dst) - w.start; w.keepsFirst && size == w.most {
		w.cut = true
		return false
	} else if size == 2*w.most {
		w.trim()
	}
	w.dst = le.AppendUint64(w.dst, id)
	return true
}

// trim keeps the last ids.
func (w *idWriter) trim() {
	if len(w.dst)-w.start > w.most {
		w.dst, w.cut = append(w.dst[:w.start], w.dst[len(w.dst)-w.most:]...), true
	}
}

// appendOrdered encodes a cell of a Sequence or a Text column, and reports whether it was cut.
func (c *Column) appendOrdered(dst, cell []byte) (_ []byte, cut bool, err error) {
	w := idWriter{dst: dst, start: len(dst), most: 8 * c.MaxLength, keepsFirst: c.Keep == KeepFirst}
	if c.Kind == Text {
		err = w.addText(cell)
	} else {
		err = w.addList(cell, c)
	}
	w.trim()
	return w.dst, w.cut, err
}

// addList reads the whole cell even if it is cut, so that whether a row is bad does not depend on MaxLength.
func (w *idWriter) addList(cell []byte, c *Column) error {
	l, err := newList(cell, c.Separator)
	for err == nil {
		var item []byte
		var quoted bool
		if item, quoted, err = l.next(); item == nil {
			break
		}
		switch v := parseItem(item, quoted || c.Words && !l.bracketed); {
		case v.class == whole:
			w.add(v.bits)
		case v.class == missing:
		case v.class == broken:
			return errNotUTF8
		case c.Words:
			w.add(sharedSalts.id(v))
		default:
			return fmt.Errorf("%.40q is not an id: want an integer from 0 to 2^64-1, or words: true for this column in the job file", item)
		}
	}
	return err
}

// asWritten undoes what the reader of a file with decimal commas does to the list "1,5".
func asWritten(cell []byte, h *data.Header) []byte {
	if h.Format.Decimal != "," {
		return cell
	}
	if _, digits := leadingNumber(cell); digits > 0 && digits+1 < len(cell) && cell[digits] == '.' {
		if _, decimals := leadingNumber(cell[digits+1:]); digits+1+decimals == len(cell) {
			return bytes.Replace(cell, []byte("."), []byte(","), 1)
		}
	}
	return cell
}
