package job

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/gradmesh/gradmesh/internal/nn"
)

// Set gives a value, written as in a job file, to one key. Dots lead into
// sections, to a parameter by its name, and into a list by an entry's name or
// its place from 1: parameters.hidden1.bias.init, model.layers.hidden1.units.
func (j *Job) Set(key, value string) error {
	// One argument of a default optimizer waits for the others, which follow the data.
	target := j
	for group, p := range map[string]*Parameter{"tables": &j.Tables, "tensors": &j.Tensors} {
		if argument, ok := strings.CutPrefix(key, group+".optimizer."); ok && p.Optimizer == nil && argument != "rule" {
			p.waiting = append(p.waiting, setting{strings.Split(argument, "."), value})
			target = new(Job) // only to check the key and the value
		}
	}
	if err := set(reflect.ValueOf(target).Elem(), strings.Split(key, "."), value); err != nil {
		if at, ok := errors.AsType[yaml.Error](err); ok {
			err = errors.New(at.GetMessage())
		}
		return &Error{fmt.Errorf("%s: %w", key, err)}
	}
	return nil
}

// A setting is an argument of an optimizer that is still to be chosen.
type setting struct {
	path  []string
	value string
}

func set(v reflect.Value, path []string, value string) error {
	switch {
	case v.Kind() == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return set(v.Elem(), path, value)
	case len(path) == 0 && v.Kind() == reflect.String:
		v.SetString(value)
		return nil
	case len(path) == 0:
		v.SetZero()
		_, err := decode([]byte(value), v.Addr().Interface())
		return err
	}
	switch v.Kind() {
	case reflect.Map: // of parameters, whose names have dots of their own
		end := 1
		for ; end < len(path); end++ {
			if _, ok := fieldFor(v.Type().Elem().Elem(), path[end]); ok {
				break
			}
		}
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		name, entry := reflect.ValueOf(strings.Join(path[:end], ".")), reflect.New(v.Type().Elem()).Elem()
		if old := v.MapIndex(name); old.IsValid() {
			entry.Set(old)
		}
		defer v.SetMapIndex(name, entry)
		return set(entry, path[end:], value)
	case reflect.Slice:
		for i := range v.Len() {
			entry := v.Index(i)
			if path[0] == strconv.Itoa(i+1) || entry.Kind() == reflect.Struct && entry.FieldByName("Name").String() == path[0] {
				return set(entry, path[1:], value)
			}
		}
		return fmt.Errorf("the list has no entry %q", path[0])
	}
	field, ok := fieldFor(v.Type(), path[0])
	if !ok {
		return fmt.Errorf("unknown key %q", path[0])
	}
	return set(v.FieldByIndex(field.Index), path[1:], value)
}

// UsePreset makes the model a preset. If that replaces layers, what the job
// said of their parameters goes with them.
func (j *Job) UsePreset(name string) {
	if j.Model.Layers != nil {
		j.Model.Layers, j.Parameters = nil, nil
	}
	j.Model.Preset = name
}

// checkNames refuses settings for a parameter that the model lacks.
func (j *Job) checkNames(params []*nn.Param) error {
	var names []string
	for _, p := range params {
		names = append(names, p.Name)
	}
	for _, name := range j.parameterNames() {
		if !slices.Contains(names, name) {
			return j.fault("parameters."+name, fmt.Errorf("the model has no such parameter; it has %s", strings.Join(names, ", ")))
		}
	}
	return nil
}
