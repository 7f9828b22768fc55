// Libgradmesh is the C library that include/gradmesh.h describes. It translates
// arguments, handles and errors, and leaves the rest to packages gradmesh and
// model. c.mk builds it.
//
// Go's build cache sees only a package's own folder, so rebuild_when_changed.h
// is a link to the header. The linker is told this folder so that it finds exports.map.
package main

// #cgo LDFLAGS: -L${SRCDIR} -lm
import "C"

func main() {}
