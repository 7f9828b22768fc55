// Command gen writes package kernel's assembly, its Go declarations, and the
// stand-ins that let other architectures compile.
package main

import (
	"bytes"
	"fmt"
	"go/format"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

// files maps the stem of each generated file to the function that fills it.
// A generator registers itself here.
var files = map[string]func(*build.Context){}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: gen DIR [STEM]")
	}
	for stem, fill := range files {
		if len(os.Args) > 2 && os.Args[2] != stem {
			continue
		}
		if err := generate(filepath.Join(os.Args[1], stem), fill); err != nil {
			log.Fatalf("%s: %v", stem, err)
		}
	}
}

var declaration = regexp.MustCompile(`(?m)^(?://go:noescape\n)?(func .*)$`)

func generate(stem string, fill func(*build.Context)) error {
	c := build.NewContext()
	fill(c)
	file, err := c.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	config := printer.Config{Name: "gen", Pkg: "kernel"}
	asm, err := printer.NewGoAsm(config).Print(file)
	if err != nil {
		return err
	}
	stubs, err := printer.NewStubs(config).Print(file)
	if err != nil {
		return err
	}
	others := declaration.ReplaceAll(stubs, []byte(`$1 { panic("kernel: no assembly") }`))
	others = bytes.Replace(others, []byte("package kernel"), []byte("//go:build !amd64\n\npackage kernel"), 1)
	if others, err = format.Source(others); err != nil {
		return err
	}
	for suffix, text := range map[string][]byte{"_amd64.s": asm, "_amd64.go": stubs, "_other.go": others} {
		if err := os.WriteFile(stem+suffix, text, 0o644); err != nil {
			return fmt.Errorf("write: %w", err)
		}
	}
	return nil
}
