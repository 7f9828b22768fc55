//go:build !linux || nocuda

package cuda

import "errors"

func openLibrary(string) (find func(symbol string) (uintptr, error), err error) {
	return nil, errors.New("this build has no CUDA support, which takes Linux and leaving out the nocuda tag")
}

func invoke(uintptr, []uintptr) result { panic("cuda: no library is loaded") }
