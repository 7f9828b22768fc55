//go:build deploy

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startSlurm starts a cluster of three nodes, all on this machine.
func startSlurm(t *testing.T) {
	if err := syscall.Setgroups(nil); err != nil {
		t.Fatalf("Slurm's daemons need root: %v", err)
	}
	root, dir := os.Getenv("SLURM_ROOT"), must(os.MkdirTemp("", "slurm")) // the paths of sockets must be short
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	libraries := filepath.Dir(must(filepath.Glob(root + "/usr/lib/*/slurm-wlm"))[0])
	check(syscall.Sethostname([]byte("localhost")))
	addAddress()
	t.Setenv("PATH", root+"/usr/bin:"+root+"/usr/sbin:"+os.Getenv("PATH"))
	t.Setenv("LD_LIBRARY_PATH", libraries+":"+libraries+"/slurm-wlm")
	t.Setenv("SLURM_CONF", write(dir, "slurm.conf", fmt.Sprintf(`
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=%[1]s/munge,cred_expire=10
PluginDir=%[2]s/slurm-wlm
StateSaveLocation=%[1]s/state
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/%%n.pid
SlurmdSpoolDir=%[1]s/%%n
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=node[1-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7003] CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
`, dir, libraries)))
	run(t, "mungekey --create --keyfile="+dir+"/key")
	munge := start(t, command(fmt.Sprintf("munged --foreground --force --key-file=%[1]s/key --socket=%[1]s/munge --pid-file=%[1]s/munge.pid --seed-file=%[1]s/seed", dir)))
	munge.await("its socket", func() bool { return command("munge --no-input --socket="+dir+"/munge").Run() == nil })
	controller := start(t, command("slurmctld-wlm -D -i"))
	for _, node := range []string{"node1", "node2", "node3"} {
		check(os.Mkdir(filepath.Join(dir, node), 0o755))
		start(t, command("slurmd-wlm -D -N "+node+" -d "+root+"/usr/sbin/slurmstepd-wlm"))
	}
	controller.await("idle nodes", func() bool {
		out, _ := command("sinfo --noheader --format=%D,%t").Output()
		return strings.TrimSpace(string(out)) == "3,idle"
	})
}

// addAddress gives loopback a second address. With only its first, getaddrinfo takes IPv4 for absent.
func addAddress() {
	socket, request := must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), must(unix.NewIfreq("lo:1"))
	defer unix.Close(socket)
	check(request.SetInet4Addr([]byte{127, 0, 0, 2}))
	check(unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
}

// A batchJob is one that the manual's command has submitted.
type batchJob struct {
	t       *testing.T
	dir, id string
}

func submit(t *testing.T, dir string) batchJob {
	said := strings.Fields(finish(t, manual(dir, "Slurm", 0)))
	return batchJob{t, dir, said[len(said)-1]}
}

func (j batchJob) log() string {
	text, _ := os.ReadFile(filepath.Join(j.dir, "slurm-"+j.id+".out")) // it is there once the job has started
	return string(text)
}

// reaches waits for a state, and for a text in the log.
func (j batchJob) reaches(state, text string) {
	j.t.Helper()
	await(j.t, state+" "+text, func() bool {
		now := strings.TrimSpace(run(j.t, "squeue --noheader --states=all --format=%T --jobs="+j.id))
		if now != state && (now == "FAILED" || now == "COMPLETED") {
			j.t.Fatalf("the job is %s, and was to be %s with %q in\n%s", now, state, text, j.log())
		}
		return now == state && strings.Contains(j.log(), text)
	})
}

func TestSlurm(t *testing.T) {
	const all, saved, resumed = "workers 3, servers 3", "which a checkpoint keeps", "resuming from checkpoint"
	startSlurm(t)
	dir := workplace(t)
	first := submit(t, dir)
	first.reaches("RUNNING", all)
	run(t, "scancel --batch --signal=USR1 "+first.id)
	first.reaches("RUNNING", resumed) // Slurm holds it back for cred_expire
	await(t, "all to join again", func() bool {
		_, again, _ := strings.Cut(first.log(), resumed)
		return strings.Contains(again, all)
	})
	run(t, "scancel "+first.id)
	first.reaches("CANCELLED", "")
	second := submit(t, dir)
	second.reaches("COMPLETED", "")
	wantInOrder(t, first.log()+second.log(), all, saved, resumed, all, saved, resumed, all)
	wantDigest(t, dir+"/model", longDigest(t))
}
