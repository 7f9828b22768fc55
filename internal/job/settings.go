package job

import (
	"errors"
	"fmt"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/token"
)

// DecodeSettings reads YAML or JSON text into v, by the rules of a job file.
func DecodeSettings(text string, v any) error {
	if len(text) > maxFileBytes {
		return fmt.Errorf("more than %d MiB of text", maxFileBytes>>20)
	}
	_, err := decode([]byte(text), v)
	if at, ok := errors.AsType[yaml.Error](err); ok {
		if before := at.GetToken().Prev; before != nil && before.Type == token.MappingValueType && before.Prev != nil {
			return fmt.Errorf("%s: %s", before.Prev.Value, explain(at))
		}
		where := at.GetToken().Position
		return fmt.Errorf("line %d, column %d: %s", where.Line, where.Column, explain(at))
	}
	return err
}
