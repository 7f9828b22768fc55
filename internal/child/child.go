// Package child starts and reaps processes that end when their standard input
// does, and so cannot outlive their parent. It knows nothing of what they do.
package child

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// A Process is a running child. Its parent must call Stop.
type Process struct {
	In  io.WriteCloser // its standard input
	Out io.ReadCloser  // its standard output

	name       string
	cmd        *exec.Cmd
	complaints head
	exited     chan struct{}
}

// Start runs a command, which finds files at descriptors 3 and up, and env added to its environment.
func Start(name string, command, env []string, files []*os.File) (*Process, error) {
	p := &Process{name: name, cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), env...)
	// In a group of its own, a child is spared the terminal's Ctrl-C, which is
	// for its parent to act on. And if it is stopped when the parent is killed,
	// the system wakes it with a hangup.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// StdoutPipe would drop what is unread when the child exits.
	out, theirs, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	defer theirs.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.ExtraFiles, p.cmd.WaitDelay = theirs, &p.complaints, files, time.Second
	in, err := p.cmd.StdinPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", name, err), out.Close())
	}
	p.In, p.Out = in, out
	adopt(p)
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		disown(p)
		close(p.exited)
	}()
	return p, nil
}

// String returns the child's name and process id.
func (p *Process) String() string { return fmt.Sprintf("%s (pid %d)", p.name, p.cmd.Process.Pid) }

// Exited is closed when the child has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait waits for the child to end, and returns an error that says how it did,
// even if that was with status 0.
func (p *Process) Wait() error {
	<-p.exited
	cause := p.cmd.ProcessState.String()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signal() == syscall.SIGKILL {
		cause = "it was killed, perhaps for want of memory"
	} else if words := strings.TrimSpace(p.complaints.kept.String()); words != "" && !p.cmd.ProcessState.Success() {
		cause += "; it wrote:\n" + words
	}
	return fmt.Errorf("%v ended: %s", p, cause)
}

// Stop ends the children's input, kills those that remain after the grace, and
// reaps them all. It reports the first that did not exit with status 0.
func Stop(grace time.Duration, children ...*Process) (err error) {
	for _, p := range children {
		_ = p.In.Close() // Wait may have closed it
	}
	deadline := time.Now().Add(grace)
	for _, p := range children {
		select {
		case <-p.exited:
			if !p.cmd.ProcessState.Success() {
				err = cmp.Or(err, p.Wait())
			}
		case <-time.After(time.Until(deadline)):
			_ = p.cmd.Process.Kill() // fails if it has just exited
			<-p.exited
			err = cmp.Or(err, fmt.Errorf("%v did not exit within %v, and was killed", p, grace))
		}
		_ = p.Out.Close()
	}
	return err
}

// A head keeps the start of the last burst that is written to it, where a crash names its cause.
type head struct {
	kept bytes.Buffer
	last time.Time
}

func (h *head) Write(text []byte) (int, error) {
	const mostBytes, lull = 2048, 10 * time.Second
	if time.Since(h.last) > lull {
		h.kept.Reset()
	}
	h.last = time.Now()
	h.kept.Write(text[:min(len(text), mostBytes-h.kept.Len())])
	return len(text), nil
}
