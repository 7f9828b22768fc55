package formula

import (
	"fmt"
	"slices"
	"strings"
	"text/scanner"
)

type token struct {
	kind rune // a character, or one of text/scanner's kinds
	text string
	at   scanner.Position
}

func (t token) String() string {
	switch t.kind {
	case scanner.EOF:
		return "the end of the formula"
	case '\n':
		return "the end of the line"
	}
	return fmt.Sprintf("%.40q", t.text)
}

// A lexer has the next token of a text, and the first fault found in it. After
// a fault the text seems to end.
type lexer struct {
	token
	scanner scanner.Scanner
	whole   string
	open    int // parentheses, within which a line may break
	err     error
}

var pairs = []string{"**", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/="}

func (l *lexer) start(text string) {
	s := &l.scanner
	l.whole = text
	s.Init(strings.NewReader(text))
	s.Mode, s.Whitespace = scanner.ScanIdents|scanner.ScanFloats, 1<<' '|1<<'\t'|1<<'\r'
	s.Error = func(s *scanner.Scanner, message string) { l.fail(s.Pos(), "%s", message) }
	l.advance()
}

// advance moves on to the next token, and returns the one that it leaves.
func (l *lexer) advance() token {
	s, left := &l.scanner, l.token
	kind := s.Scan()
	for ; kind == '#' || kind == '\n' && l.open > 0; kind = s.Scan() {
		for kind == '#' && s.Peek() != '\n' && s.Peek() != scanner.EOF {
			s.Next()
		}
	}
	l.token = token{kind, s.TokenText(), s.Position}
	switch {
	case l.err != nil:
		l.token = token{kind: scanner.EOF}
	case kind == '(':
		l.open++
	case kind == ')':
		l.open--
	case slices.Contains(pairs, l.text+string(s.Peek())):
		l.text += string(s.Next())
	}
	return left
}

// accept takes the next token if it has the given text.
func (l *lexer) accept(text string) bool {
	found := l.text == text
	if found {
		l.advance()
	}
	return found
}

func (l *lexer) want(what string) { l.fail(l.at, "want %s, not %v", what, l.token) }

func (l *lexer) fail(at scanner.Position, format string, args ...any) {
	if l.err == nil {
		l.err, l.token = l.errorAt(at, format, args...), token{kind: scanner.EOF}
	}
}

// errorAt quotes the line too, as a job file numbers its lines differently.
func (l *lexer) errorAt(at scanner.Position, format string, args ...any) error {
	const around = 40
	at.Line, at.Column = max(1, at.Line), max(1, at.Column)
	line := []rune(strings.Split(l.whole, "\n")[at.Line-1])
	from, to := max(0, at.Column-around), min(len(line), at.Column+around)
	excerpt := strings.TrimSpace(string(line[min(from, to):to]))
	if from > 0 {
		excerpt = "..." + excerpt
	}
	if to < len(line) {
		excerpt += "..."
	}
	return fmt.Errorf("formula, line %d, column %d, in %q: %s", at.Line, at.Column, excerpt, fmt.Sprintf(format, args...))
}
