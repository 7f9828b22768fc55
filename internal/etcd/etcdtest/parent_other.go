//go:build !linux

package etcdtest

import "syscall"

func withParent() *syscall.SysProcAttr { return nil }
