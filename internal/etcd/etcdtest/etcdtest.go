// Package etcdtest runs etcd for tests: an embedded one, or a standalone one of
// three members from the programs in the folder $ETCD_BIN.
package etcdtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Members is how many an etcd has.
const Members = 3

// Options say where and how it runs.
type Options struct {
	Dir            string          // for its data and its logs
	Clients, Peers [Members]string // addresses
	// Cert, Key and CA, if they are set, are files for mutual TLS with clients.
	Cert, Key, CA string
	Flags         []string
	// Within, unless nil, calls start where a member belongs.
	Within func(member int, start func() error) error
}

// An Etcd is running. Only one goroutine at a time may change it.
type Etcd struct {
	Options
	bin     string
	members [Members]*exec.Cmd
}

// Start returns once every member answers.
func Start(o Options) (*Etcd, error) {
	e := &Etcd{Options: o, bin: os.Getenv("ETCD_BIN")}
	if e.bin == "" {
		return nil, errors.New("$ETCD_BIN must name the folder of etcd and etcdctl; `make test-etcd` and `make chaos` install them")
	}
	var err error
	for i := range Members {
		err = errors.Join(err, e.Revive(i))
	}
	if err == nil {
		_, err = e.Leader()
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// URL returns that of a job.
func (e *Etcd) URL(job string) string { return "etcd://" + strings.Join(e.Clients[:], ",") + "/" + job }

// Revive starts a member, with the data that it had.
func (e *Etcd) Revive(i int) error {
	var peers []string
	for j, address := range e.Peers {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", j, address))
	}
	name, clients := fmt.Sprint("m", i), "http://"+e.Clients[i]
	args := slices.Concat([]string{
		filepath.Join(e.bin, "etcd"), "--name", name, "--data-dir", filepath.Join(e.Dir, name), "--logger", "zap", "--log-level", "warn",
		"--listen-peer-urls", "http://" + e.Peers[i], "--initial-advertise-peer-urls", "http://" + e.Peers[i],
		"--initial-cluster", strings.Join(peers, ","), "--pre-vote", "--unsafe-no-fsync",
	}, e.Flags)
	if e.Cert != "" {
		clients = "https://" + e.Clients[i]
		args = append(args, "--cert-file", e.Cert, "--key-file", e.Key, "--trusted-ca-file", e.CA)
	}
	args = append(args, "--listen-client-urls", clients, "--advertise-client-urls", clients)
	log, err := os.OpenFile(filepath.Join(e.Dir, name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, log, log // it takes settings from $ETCD_*
	cmd.SysProcAttr = withParent()
	if e.Within != nil {
		err = e.Within(i, cmd.Start)
	} else {
		err = cmd.Start()
	}
	if err == nil {
		e.members[i] = cmd
	}
	return err
}

// Signal sends a running member one.
func (e *Etcd) Signal(i int, s syscall.Signal) error { return e.members[i].Process.Signal(s) }

// Kill ends a member without warning.
func (e *Etcd) Kill(i int) {
	if cmd := e.members[i]; cmd != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // both fail only to say that it is dead
		e.members[i] = nil
	}
}

// Close kills them all.
func (e *Etcd) Close() {
	for i := range Members {
		e.Kill(i)
	}
}

// Control runs etcdctl.
func (e *Etcd) Control(args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(e.bin, "etcdctl"), append([]string{"--endpoints", strings.Join(e.Clients[:], ",")}, args...)...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = []string{}, &stderr
	if e.Cert != "" {
		cmd.Env = []string{"ETCDCTL_CERT=" + e.Cert, "ETCDCTL_KEY=" + e.Key, "ETCDCTL_CACERT=" + e.CA}
	}
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("etcdctl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return out, err
}

// Leader waits until all members agree on one, and returns it.
func (e *Etcd) Leader() (leader int, err error) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(100 * time.Millisecond) {
		if leader, err = e.leader(); err == nil {
			break
		}
	}
	return leader, err
}

func (e *Etcd) leader() (int, error) {
	out, err := e.Control("endpoint", "status", "--write-out", "json")
	if err != nil {
		return 0, err
	}
	var members []struct {
		Status struct {
			Header struct {
				ID uint64 `json:"member_id"`
			}
			Leader uint64
		}
	}
	if err := json.Unmarshal(out, &members); err != nil {
		return 0, err
	}
	leader, agreed := -1, true
	for i, m := range members {
		if agreed = agreed && m.Status.Leader == members[0].Status.Leader; m.Status.Header.ID == m.Status.Leader {
			leader = i
		}
	}
	if !agreed || leader < 0 {
		return 0, fmt.Errorf("etcd has no leader: %s", out)
	}
	return leader, nil
}
