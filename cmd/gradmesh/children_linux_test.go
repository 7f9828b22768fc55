package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A longJob trains until something stops it.
type longJob struct {
	*exec.Cmd
	stderr           *bufio.Reader
	out, target      string
	workers, servers []int // process ids
}

// startLongJob returns once training has begun.
func startLongJob(t *testing.T, flags ...string) *longJob {
	j := &longJob{out: filepath.Join(t.TempDir(), "model")}
	j.Cmd = exec.CommandContext(t.Context(), "gradmesh", append([]string{
		"train", "testdata/data/shop.csv", "--label", "bought", "--batch", "4", "--lanes", "2", "--epochs", "1000000",
		"--workers", "2", "--servers", "2", "--out", j.out,
	}, flags...)...)
	j.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // as a shell does
	stderr, err := j.StderrPipe()
	if err == nil {
		err = j.Start()
	}
	j.stderr = bufio.NewReader(stderr)
	for line := ""; err == nil && !strings.HasPrefix(line, "epoch"); line, err = j.stderr.ReadString('\n') {
		if _, target, ok := strings.Cut(line, "gradmesh status "); ok {
			j.target = strings.TrimSpace(target)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if _, parent := state(pid); parent != j.Process.Pid {
			continue
		}
		if line, _ := os.ReadFile(dir + "/cmdline"); strings.Contains(string(line), "\x00pserver\x00") {
			j.servers = append(j.servers, pid)
		} else {
			j.workers = append(j.workers, pid)
		}
	}
	if len(j.workers) != 2 || len(j.servers) != 2 {
		t.Fatalf("the workers are %v and the servers %v", j.workers, j.servers)
	}
	return j
}

func state(pid int) (running bool, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	var letter string
	_, err := fmt.Sscan(rest, &letter, &parent)
	return err == nil && letter != "Z", parent
}

// ends requires that the job and all its children end, and returns its last words.
func (j *longJob) ends(t *testing.T, status int) string {
	t.Helper()
	const patience = 30 * time.Second // half the default timeout
	defer time.AfterFunc(patience, func() { _ = j.Process.Kill() }).Stop()
	text, _ := io.ReadAll(j.stderr)
	if err := j.Wait(); j.ProcessState.ExitCode() != status {
		t.Errorf("the job ended with %v", err)
	}
	if _, err := os.Stat(j.out); err == nil && status == 1 {
		t.Error("the output folder was left behind")
	}
	deadline := time.Now().Add(patience)
	for _, pid := range slices.Concat(j.workers, j.servers) {
		for running, _ := state(pid); running; running, _ = state(pid) {
			if time.Sleep(10 * time.Millisecond); status == 1 || time.Now().After(deadline) {
				t.Errorf("child %d was left behind: %v", pid, syscall.Kill(pid, syscall.SIGKILL))
				break
			}
		}
	}
	_, words, _ := strings.Cut(string(text), "gradmesh: ")
	return words
}

func signalTo(t *testing.T, pid int, s syscall.Signal) {
	if err := syscall.Kill(pid, s); err != nil {
		t.Fatal(err)
	}
}

func TestStatusWatchesAJobUntilCtrlC(t *testing.T) {
	j := startLongJob(t)
	out, err := exec.CommandContext(t.Context(), "gradmesh", "status", j.target).CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?m)^1 .* active `).Match(out) {
		t.Errorf("status gave %v: %s", err, out)
	}
	signalTo(t, -j.Process.Pid, syscall.SIGINT)
	if words := j.ends(t, 1); words != "interrupted\n" {
		t.Errorf("it said %q", words)
	}
}

func TestAJobSurvivesCtrlZForLongerThanItsTimeout(t *testing.T) {
	t.Parallel()
	j := startLongJob(t, "--timeout", "2s")
	signalTo(t, -j.Process.Pid, syscall.SIGTSTP)
	time.Sleep(4 * time.Second)
	signalTo(t, -j.Process.Pid, syscall.SIGCONT)
	for resumed := time.Now(); time.Since(resumed) < time.Second; {
		if line, err := j.stderr.ReadString('\n'); err != nil || strings.HasPrefix(line, "gradmesh:") {
			t.Fatalf("the job ended: %s%v", line, err)
		}
	}
	signalTo(t, -j.Process.Pid, syscall.SIGINT)
	if words := j.ends(t, 1); words != "interrupted\n" {
		t.Errorf("it said %q", words)
	}
}

func TestNoChildOutlivesItsParent(t *testing.T) {
	for s, status := range map[syscall.Signal]int{syscall.SIGTERM: 1, syscall.SIGKILL: -1} {
		j := startLongJob(t)
		signalTo(t, j.Process.Pid, s)
		j.ends(t, status)
	}
}

func TestAChildThatDiesOrStallsIsNamed(t *testing.T) {
	for _, c := range []struct {
		who, consistency string
		signal           syscall.Signal
	}{
		{"worker", "sync", syscall.SIGKILL}, {"worker", "async", syscall.SIGTERM}, {"server", "sync", syscall.SIGKILL},
		{"worker", "sync", syscall.SIGSTOP}, {"worker", "staleness:1", syscall.SIGSTOP}, {"server", "async", syscall.SIGSTOP},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			timeout := "1m"
			if c.signal == syscall.SIGSTOP {
				t.Parallel()
				timeout = "3s"
			}
			j := startLongJob(t, "--consistency", c.consistency, "--timeout", timeout)
			pid := j.workers[1]
			if c.who == "server" {
				pid = j.servers[1]
			}
			signalTo(t, pid, c.signal)
			if words := j.ends(t, 1); !regexp.MustCompile(fmt.Sprintf(`%s \d \(pid %d\)`, c.who, pid)).MatchString(words) {
				t.Errorf("process %d was hit, but the job said %q", pid, words)
			}
		})
	}
}
