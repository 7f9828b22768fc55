package job

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// asWritten prepares a node to be decoded into type t. Left alone, the decoder
// would read the column name 007 as "7", and 1.5 epochs as one.
func asWritten(node ast.Node, t reflect.Type) (ast.Node, error) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var err error
	switch n := node.(type) {
	case *ast.AnchorNode:
		n.Value, err = asWritten(n.Value, t)
	case *ast.MappingNode:
		for _, pair := range n.Values {
			if inner, ok := typeUnder(t, pair.Key.GetToken().Value); ok && err == nil {
				pair.Value, err = asWritten(pair.Value, inner)
			}
		}
	case *ast.SequenceNode:
		for i := 0; i < len(n.Values) && t.Kind() == reflect.Slice && err == nil; i++ {
			n.Values[i], err = asWritten(n.Values[i], t.Elem())
		}
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode, *ast.StringNode:
		text := node.GetToken().Value
		switch t.Kind() {
		case reflect.String:
			return ast.String(node.GetToken()), nil
		case reflect.Int, reflect.Uint64:
			// The decoder takes what is past 64 bits for text, and bends that too.
			if _, isInteger := node.(*ast.IntegerNode); !isInteger || !wholeNumber.MatchString(text) {
				err = complain(node.GetToken(), "%s", wanted(t, node.GetToken()))
			}
		}
	}
	return node, err
}

func wanted(t reflect.Type, got *token.Token) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	what := map[reflect.Kind]string{
		reflect.Int: "a whole number", reflect.Uint64: "a whole number from 0 to 2^64-1", reflect.Float64: "a number",
		reflect.Bool: "true or false", reflect.String: "text", reflect.Slice: "a list",
	}[t.Kind()]
	return fmt.Sprintf("want %s, not %q", cmp.Or(what, "keys and values"), got.Value)
}

// explain returns a decoder's complaint without Go's words in it.
func explain(err yaml.Error) string {
	if e, ok := errors.AsType[*yaml.TypeError](err); ok {
		return wanted(e.DstType, e.Token)
	} else if e, ok := errors.AsType[*yaml.OverflowError](err); ok {
		return wanted(e.DstType, e.Token)
	}
	return err.GetMessage()
}

// typeUnder returns the type of what a map or struct has under a key.
func typeUnder(t reflect.Type, key string) (reflect.Type, bool) {
	if t.Kind() == reflect.Map {
		return t.Elem(), true
	}
	field, ok := fieldFor(t, key)
	return field.Type, ok
}

func fieldFor(t reflect.Type, key string) (reflect.StructField, bool) {
	if t.Kind() == reflect.Struct && key != "" && key != "-" {
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name == key {
				return field, true
			}
		}
	}
	return reflect.StructField{}, false
}

var (
	wholeNumber = regexp.MustCompile(`^[-+]?(0|[1-9][0-9_]*)$`)
	plainWord   = regexp.MustCompile(`^[\pL_/][\pL\pN_./-]*$`)
)

// quoted writes any string that is not plainly a word in double quotes. The
// encoder's own choice is not safe inside brackets.
var quoted = yaml.CustomMarshaler(func(s string) ([]byte, error) {
	if plainWord.MatchString(s) && !token.IsNeedQuoted(s) {
		return []byte(s), nil
	}
	return []byte(strconv.Quote(s)), nil
})
