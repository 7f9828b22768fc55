package etcdtest

import "syscall"

// withParent keeps a test that is killed from leaving members behind.
func withParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
