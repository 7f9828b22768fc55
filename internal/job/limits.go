package job

import (
	"fmt"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
)

// Limits on a job file, far above what any job needs. Past them the parser's
// time and memory grow much faster than the file.
const (
	maxFileBytes = 16 << 20
	maxNesting   = 32
	maxKeys      = 4096 // in one section
)

func complain(at *token.Token, format string, args ...any) error {
	return &yaml.SyntaxError{Token: at, Message: fmt.Sprintf(format, args...)}
}

// checkSize looks at the tokens, before anything is parsed.
func checkSize(text []byte) error {
	type level struct{ column, keys int } // the column is 0 within brackets
	var open []level
	for _, t := range lexer.Tokenize(string(text)) {
		bracketed := len(open) > 0 && open[len(open)-1].column == 0
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			open = append(open, level{})
		case token.SequenceEndType, token.MappingEndType:
			if bracketed {
				open = open[:len(open)-1]
			}
		case token.SequenceEntryType, token.MappingKeyType, token.MappingValueType:
			column, isKey := t.Position.Column, t.Type == token.MappingValueType && t.Prev != nil
			if isKey {
				column = t.Prev.Position.Column
			}
			for !bracketed && len(open) > 0 && open[len(open)-1].column > column {
				open = open[:len(open)-1]
			}
			if !bracketed && (len(open) == 0 || open[len(open)-1].column < column) {
				open = append(open, level{column: column})
			}
			if top := &open[len(open)-1]; isKey {
				if top.keys++; top.keys > maxKeys {
					return complain(t, "more than %d keys in one section", maxKeys)
				}
			}
		}
		if len(open) > maxNesting {
			return complain(t, "nested more than %d deep", maxNesting)
		}
	}
	return nil
}

// checkAnchors allows anchors on lists and sections that hold no aliases. So
// nothing multiplies, and every single value is checked for the key that has it.
func checkAnchors(root ast.Node) error {
	for _, node := range ast.Filter(ast.AnchorType, root) {
		value := node.(*ast.AnchorNode).Value
		if _, single := value.(ast.ScalarNode); single || len(ast.Filter(ast.AliasType, value)) > 0 {
			return complain(node.GetToken(), "an anchor must be on a list or a section that holds no alias")
		}
	}
	return nil
}
