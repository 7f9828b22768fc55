//go:build linux && !nocuda

package cuda

import "github.com/ebitengine/purego"

// openLibrary loads a shared library, and returns the way to find its functions.
func openLibrary(name string) (find func(symbol string) (uintptr, error), err error) {
	library, err := purego.Dlopen(name, purego.RTLD_NOW)
	return func(symbol string) (uintptr, error) { return purego.Dlsym(library, symbol) }, err
}

// invoke calls a C function that takes integers and pointers, and returns a CUresult.
func invoke(function uintptr, args []uintptr) result {
	r, _, _ := purego.SyscallN(function, args...)
	return result(r)
}
