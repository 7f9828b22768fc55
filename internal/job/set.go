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

// A setting is one call of Set.
type setting struct{ key, value string }

// Set gives a value, written as in a job file, to one key. Dots lead into
// sections, to a parameter by its name, and into a list by an entry's name or
// its place from 1: parameters.hidden1.bias.init, model.layers.hidden1.units.
//
// It acts as an edit of the resolved job would. So keys of parameters, and of a
// preset's layers, are only checked now, and wait for Resolve to write them out.
func (j *Job) Set(key, value string) error {
	s := setting{key, value}
	j.file.forget(key)
	switch section, _, _ := strings.Cut(key, "."); {
	case section == "tables" || section == "tensors" || section == "parameters":
		j.forParameters = append(j.forParameters, s)
		return s.apply(new(Job), key)
	case strings.HasPrefix(key, "model.layers.") && j.Model.Layers == nil:
		j.forLayers = append(j.forLayers, s)
		return nil
	}
	return s.apply(j, key)
}

// apply sets what lies at the given path under target, a pointer.
func (s setting) apply(target any, path string) error {
	err := set(reflect.ValueOf(target), strings.FieldsFunc(path, func(r rune) bool { return r == '.' }), s.value)
	if at, ok := errors.AsType[yaml.Error](err); ok {
		err = errors.New(explain(at))
	}
	if err != nil {
		return &Error{fmt.Errorf("%s: %w", s.key, err)}
	}
	return nil
}

// setParameters applies a setting under tables, tensors or parameters. One for
// a group also reaches the members that have a value of their own.
func (j *Job) setParameters(s setting, params []*nn.Param) error {
	section, rest, _ := strings.Cut(s.key, ".")
	var given Parameter // what the setting touches
	if section != "parameters" {
		_ = s.apply(&given, rest) // Set has checked it
	}
	reached := false
	for _, p := range params {
		own, all := j.Parameters[p.Name], j.Settings(p)
		path, named := strings.CutPrefix(rest+".", p.Name+".")
		switch {
		case section == "parameters" && named && isKeyOf[Parameter](path):
			own = j.parameter(p.Name)
			_ = s.apply(&given, path)
			own.adopt(all, given)
		case section == "parameters" || (section == "tables") != (p.Role == nn.Embedding):
			continue
		default:
			path = rest
		}
		if reached = true; own != nil && (section == "parameters" || own.overlaps(given)) {
			if err := own.edit(s, path); err != nil {
				return err
			}
		}
	}
	group := map[string]*Parameter{"tables": &j.Tables, "tensors": &j.Tensors}[section]
	switch {
	case section == "parameters" && !reached:
		return s.apply(j, s.key) // for checkNames to refuse
	case !reached:
		return &Error{fmt.Errorf("%s: the model has no %s", s.key, section)}
	case group != nil && (group.overlaps(given) || !strings.Contains(rest, ".")):
		return group.edit(s, rest)
	}
	return nil
}

func isKeyOf[T any](path string) bool {
	key, _, _ := strings.Cut(path, ".")
	_, ok := fieldFor(reflect.TypeFor[T](), key)
	return ok || key == ""
}

// edit applies a setting. Another rule or kind starts afresh, as the old one's
// arguments would not suit it.
func (p *Parameter) edit(s setting, path string) error {
	switch path = strings.TrimSuffix(path, "."); path {
	case "": // several keys at once
		var given Parameter
		err := s.apply(&given, path)
		*p = given.or(*p)
		return err
	case "optimizer.rule":
		p.Optimizer = nil
	case "init.kind":
		p.Init = nil
	}
	return s.apply(p, path)
}

// adopt makes p's own what given is about to change.
func (p *Parameter) adopt(all, given Parameter) {
	if given.Init != nil {
		p.Init = all.Init
	}
	if given.Optimizer != nil {
		p.Optimizer = all.Optimizer
	}
}

func (p *Parameter) overlaps(q Parameter) bool {
	return p.Init != nil && q.Init != nil || p.Optimizer != nil && q.Optimizer != nil ||
		p.Idle != "" && q.Idle != "" || p.Storage != "" && q.Storage != ""
}

func set(v reflect.Value, path []string, value string) error {
	switch {
	case v.Kind() == reflect.Pointer:
		if v.CanSet() { // work on a copy, as others may point to the same value
			fresh := reflect.New(v.Type().Elem())
			if !v.IsNil() {
				fresh.Elem().Set(v.Elem())
			}
			v.Set(fresh)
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

// UsePreset makes the model a preset. What the job said of its own layers'
// parameters, and sizes that the preset lacks, go with the old model.
func (j *Job) UsePreset(name string) {
	if j.Model.Layers != nil {
		j.Model.Layers, j.Parameters = nil, nil
	}
	j.Model.Preset = name
	j.file.forget("model")
	r := presets[name]
	if !r.deep {
		j.Model.Hidden = nil
	}
	if !r.deep && !r.pairs {
		j.Model.Dim = nil
	}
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
