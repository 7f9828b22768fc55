//go:build chaos && linux

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The tests' own namespace is the router between the hosts, so it can drop
// what they send each other, and still reach them all.
const (
	router    = "10.0.0.1"
	etcdHosts = "10.2.0.0/16"
	jobHosts  = "10.3.0.0/16"
	allHosts  = "10.2.0.0/15"
)

var (
	startRouter = sync.OnceValue(func() error {
		return cmp.Or(ip("link set lo up", "address add "+router+"/32 dev lo"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	})
	hostCount, ruleCount atomic.Int32
)

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, out)
	}
	return nil
}

// A host is a network namespace with one link, to the router.
type host struct {
	address   string
	namespace *os.File
}

func newHost(subnet string) (*host, error) {
	n := hostCount.Add(1)
	h := &host{address: fmt.Sprintf("%s%d.%d", strings.TrimSuffix(subnet, "0.0/16"), n/250%250, 1+n%250)}
	link := fmt.Sprint("host", n)
	err := cmp.Or(startRouter(), elsewhere(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open(threadNamespace)
		}
		return err
	}))
	if err == nil {
		err = ip(
			fmt.Sprintf("link add name %s up type veth peer name eth0 netns /proc/%d/fd/%d", link, os.Getpid(), h.namespace.Fd()),
			fmt.Sprintf("address add %s peer %s dev %s", router, h.address, link))
	}
	if err == nil {
		err = h.within(func() error {
			return ip("link set lo up", "link set eth0 up", fmt.Sprintf("address add %s peer %s dev eth0", h.address, router), "route add default via "+router)
		})
	}
	return h, err
}

// close removes the host, and its link, once its processes are gone.
func (h *host) close() { h.namespace.Close() }

// within calls f on the host, where the processes that it starts stay.
func (h *host) within(f func() error) error {
	return elsewhere(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

const threadNamespace = "/proc/thread-self/ns/net"

// elsewhere lets f move its thread to another namespace.
func elsewhere(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err)
		}
	}()
	return f()
}

// A route is from a host or a subnet to another.
type route struct{ from, to string }

func between(a, b string) []route { return []route{{a, b}, {b, a}} }

// drop makes the router lose every packet on some routes, without a word to the sender.
func drop(routes ...route) (heal func() error, err error) {
	var add, remove []string
	for _, r := range routes {
		priority := 10 + ruleCount.Add(1)%30000
		add = append(add, fmt.Sprintf("rule add priority %d from %s to %s blackhole", priority, r.from, r.to))
		remove = append(remove, fmt.Sprint("rule del priority ", priority))
	}
	return sync.OnceValue(func() error { return ip(remove...) }), ip(add...)
}
