//go:build chaos && linux

package chaos

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A journal is what some processes have printed, and what was done to them.
type journal struct {
	mu    sync.Mutex
	lines []line
}

type line struct {
	at        time.Time
	who, text string
}

func (j *journal) add(who, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line{time.Now(), who, text})
}

// find returns the first line since a moment that matches, or nil.
func (j *journal) find(since time.Time, pattern *regexp.Regexp) *line {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := slices.IndexFunc(j.lines, func(l line) bool { return !l.at.Before(since) && pattern.MatchString(l.text) }); i >= 0 {
		return &j.lines[i]
	}
	return nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var text strings.Builder
	for _, l := range j.lines {
		fmt.Fprintf(&text, "%s %-10s %s\n", l.at.Format("15:04:05.000"), l.who, l.text)
	}
	return text.String()
}

// A process is the command, running.
type process struct {
	name    string
	cmd     *exec.Cmd
	journal *journal
	partial []byte        // of a line
	ended   chan struct{} // cmd.ProcessState is then set
}

// command keeps the user's settings away, and its files under dir.
func command(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Env = dir, []string{"GRADMESH_TOKEN=" + token, "GOMAXPROCS=1", "HOME=" + dir, "TMPDIR=" + dir, "XDG_CACHE_HOME=" + filepath.Join(dir, "cache")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// start calls onEnd when the process has ended.
func start(name string, cmd *exec.Cmd, j *journal, onEnd func(*process)) (*process, error) {
	p := &process{name: name, cmd: cmd, journal: j, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // ProcessState has it
		j.add(name, fmt.Sprintf("ended after %v of processor time: %v", cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), cmd.ProcessState))
		onEnd(p)
		close(p.ended)
	}()
	return p, nil
}

func (p *process) Write(text []byte) (int, error) {
	for p.partial = append(p.partial, text...); bytes.Contains(p.partial, []byte("\n")); {
		first, rest, _ := bytes.Cut(p.partial, []byte("\n"))
		p.journal.add(p.name, string(first))
		p.partial = rest
	}
	return len(text), nil
}

// signal reports whether the process was there to get it.
func (p *process) signal(s syscall.Signal) bool {
	p.journal.add("chaos", fmt.Sprintf("%s: %v", p.name, s))
	return p.cmd.Process.Signal(s) == nil
}

func (p *process) alive() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// stop ends the process, with a dump of its goroutines if it is running.
func (p *process) stop() {
	if p.alive() {
		p.signal(syscall.SIGABRT)
		p.signal(syscall.SIGCONT)
		defer time.AfterFunc(5*time.Second, func() { p.signal(syscall.SIGKILL) }).Stop()
	}
	<-p.ended
}

// killStragglers reports whether a process that has ended left any of its group behind.
func (p *process) killStragglers() bool {
	return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) == nil
}
