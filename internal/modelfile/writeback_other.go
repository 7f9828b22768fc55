//go:build !linux

package modelfile

import "os"

func startWriteback(*os.File, int64, int) {}
