//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const etcdURL = "etcd://127.0.0.1:2379,127.0.0.2:2379,127.0.0.3:2379/"

// startEtcd leaves the files token, etcd-password and etcd-ca.pem in dir.
func startEtcd(t *testing.T, dir string) {
	start(t, manual(dir, "With your own etcd", 0, "wait")).says("Authentication Enabled")
}

// kill ends a process that a script has started, and whose id it has written to a file.
func kill(dir, file string) {
	check(syscall.Kill(must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(dir, file))))))), syscall.SIGKILL))
}

func TestEmbeddedEtcd(t *testing.T) {
	dir := workplace(t)
	job := start(t, manual(dir, "With the embedded etcd", 0, "for id in $(jobs -p); do wait $id; done"))
	job.says("workers 2, servers 2")
	job.succeeds()
	wantDigest(t, dir+"/model", longDigest(t))
}

func TestOwnEtcd(t *testing.T) {
	dir := workplace(t)
	startEtcd(t, dir)
	job := start(t, manual(dir, "With your own etcd", 1, "echo $! > train.pid", "for id in $(jobs -p); do [ $id = $! ] || wait $id; done"))
	job.says("workers 2, servers 1")
	trusting := "GRADMESH_ETCD_CA=" + dir + "/etcd-ca.pem "
	refused(t, trusting+"gradmesh worker --cluster "+etcdURL+"clicks", "GRADMESH_ETCD_USER")
	refused(t, trusting+"GRADMESH_ETCD_USER=gradmesh GRADMESH_ETCD_PASSWORD=wrong gradmesh worker --cluster "+etcdURL+"clicks", "password")
	kill(dir, "m1.pid")
	kill(dir, "train.pid")
	job.succeeds()
	wantInOrder(t, job.output(), "workers 2, servers 1", "leading the job", "workers 1, servers 1")
	wantDigest(t, dir+"/model", longDigest(t))
}
