package child

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// family is the children that are running.
var family struct {
	mu      sync.Mutex
	members map[*Process]bool
}

// adopt has a child suspended and resumed with its parent, until disown. Left
// running, it would take the parent for dead.
func adopt(p *Process) {
	family.mu.Lock()
	defer family.mu.Unlock()
	if family.members == nil {
		family.members = map[*Process]bool{}
		suspended, resumed := make(chan os.Signal, 1), make(chan os.Signal, 1)
		signal.Notify(suspended, syscall.SIGTSTP)
		go func() {
			for range suspended {
				signal.Notify(resumed, syscall.SIGCONT)
				signalAll(syscall.SIGSTOP)
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // cannot fail
				<-resumed
				signal.Stop(resumed)
				signalAll(syscall.SIGCONT)
			}
		}()
	}
	family.members[p] = true
}

func disown(p *Process) {
	family.mu.Lock()
	defer family.mu.Unlock()
	delete(family.members, p)
}

func signalAll(s syscall.Signal) {
	family.mu.Lock()
	defer family.mu.Unlock()
	for p := range family.members {
		_ = p.cmd.Process.Signal(s) // fails if it has just exited
	}
}
