//go:build chaos && linux

package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

const (
	scratchVariable = "GRADMESH_CHAOS_SCRATCH" // set inside the namespace
	token           = "every-host-shares-this-token"
)

var (
	scratch = os.Getenv(scratchVariable)
	binary  = filepath.Join(scratch, "gradmesh")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if scratch != "" {
		os.Exit(m.Run())
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runIsolated builds the command, and runs the tests again in a network that has no way out.
func runIsolated() error {
	dir, err := os.MkdirTemp("", "gradmesh-chaos-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-ldflags=-s", "-o", dir, "../../cmd/gradmesh")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("build gradmesh: %w", err)
	}
	ip, err := exec.LookPath("ip")
	if err != nil {
		if ip, err = exec.LookPath("/sbin/ip"); err != nil {
			return fmt.Errorf("these tests need the command ip, from iproute2: %w", err)
		}
	}
	self, err := os.Executable()
	tests := exec.Command(self, os.Args[1:]...)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.Env = append(os.Environ(), scratchVariable+"="+dir, "PATH="+filepath.Dir(ip))
	tests.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := cmp.Or(err, tests.Start()); err != nil {
		return fmt.Errorf("these tests need user and network namespaces: %w", err)
	}
	err = tests.Wait()
	fmt.Printf("all processes took %.0f s of processor time\n", (tests.ProcessState.UserTime() + tests.ProcessState.SystemTime()).Seconds())
	return err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
