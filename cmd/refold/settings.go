package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/adrg/xdg"
	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
)

// settings fills the flags that are tagged as settings and were not given:
// from the environment, and then from the config file.
type settings struct {
	path string
	file map[string]any
}

// BeforeResolve is kong's hook for adding sources of values.
func (*cli) BeforeResolve(ctx *kong.Context) error {
	var named pathValue
	for _, flag := range ctx.Flags() {
		if flag.Name == "config-file" {
			named, _ = ctx.FlagValue(flag).(pathValue)
		}
	}
	s := &settings{path: cmp.Or(string(named), filepath.Join(xdg.ConfigHome, "refold", "config.toml")), file: map[string]any{}}
	// The default file is optional, and a home that cannot be searched has none.
	if _, statErr := os.Stat(s.path); named != "" || statErr == nil {
		if err := s.read(); err != nil {
			return configError("config file %s: %w", s.path, err)
		}
	}
	ctx.AddResolver(kong.ResolverFunc(s.resolve))
	return nil
}

func (s *settings) read() error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	var values map[string]any
	err = toml.NewDecoder(asText(file)).Decode(&values)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf(`line %d: %w; write one setting a line, like approval-mode = "onRequest"`, line, err)
	}
	if err != nil {
		return err
	}
	model, known := parserFor(new(cli), "serve").Model, map[string]bool{} // That command has every setting.
	for _, command := range append(model.Leaves(true), model.Node) {
		for _, flag := range command.Flags {
			known[flag.Name] = flag.Tag.Has("setting")
		}
	}
	for key, value := range values {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		if _, twice := s.file[name]; twice || !known[name] {
			return fmt.Errorf("%q is not a setting, or is given twice: see refold serve --help", key)
		}
		if _, table := value.(map[string]any); table {
			return fmt.Errorf("%q is a table: write it as %s = VALUE", key, name)
		}
		s.file[name] = value
	}
	return nil
}

func (s *settings) resolve(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if !flag.Tag.Has("setting") {
		return nil, nil
	}
	source := "REFOLD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
	var value any = os.Getenv(source)
	if value == "" {
		source = s.path
		value = s.file[flag.Name]
	}
	if value == nil {
		return nil, nil
	}
	if _, list := value.([]any); !list {
		value = fmt.Sprint(value)
	}
	// The value is parsed once here, so that a bad one is blamed on its source and not on the command line.
	if err := flag.Parse(kong.Scan().PushTyped(value, kong.FlagValueToken), reflect.New(flag.Target.Type()).Elem()); err != nil {
		return nil, configError("%s: %w", source, err)
	}
	return value, nil
}
