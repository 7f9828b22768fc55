//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// startKubernetes starts an API server and the controllers of Jobs, and points kubectl at them.
func startKubernetes(t *testing.T) {
	dir := t.TempDir()
	start(t, command("etcd --data-dir="+dir+"/etcd --listen-client-urls=http://127.0.0.1:3379 --advertise-client-urls=http://127.0.0.1:3379"+
		" --listen-peer-urls=http://127.0.0.1:3380"))
	run(t, "openssl genrsa -out "+dir+"/accounts.pem 2048")
	api := start(t, command("kube-apiserver --etcd-servers=http://127.0.0.1:3379 --cert-dir="+dir+
		" --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24"+
		" --service-account-issuer=test --service-account-key-file="+dir+"/accounts.pem --service-account-signing-key-file="+dir+"/accounts.pem"+
		" --authorization-mode=RBAC --token-auth-file="+write(dir, "tokens.csv", "tester,tester,1,system:masters\n")))
	config := write(dir, "config", `{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}],
  users: [{name: test, user: {token: tester}}], contexts: [{name: test, context: {cluster: test, user: test}}]}`)
	t.Setenv("KUBECONFIG", config)
	t.Setenv("KUBECACHEDIR", dir+"/cache")
	api.await("it is ready", func() bool { return command("kubectl get --raw=/readyz").Run() == nil })
	controllers := start(t, command("kube-controller-manager --kubeconfig="+config+" --controllers=job,serviceaccount --leader-elect=false --secure-port=0"))
	controllers.await("an account", func() bool { return command("kubectl get serviceaccount default").Run() == nil })
	run(t, "kubectl label namespace default pod-security.kubernetes.io/enforce=restricted pod-security.kubernetes.io/warn=restricted")
}

func edit(dir, name, old, replacement string) {
	before, after, found := strings.Cut(string(must(os.ReadFile(filepath.Join(dir, name)))), old)
	if !found {
		panic(name + " has no " + old)
	}
	write(dir, name, before+replacement+after)
}

func TestKubernetes(t *testing.T) {
	startKubernetes(t)
	const validate = "kubectl apply --dry-run=server --validate=strict --warnings-as-errors --kustomize="
	run(t, validate+"kubernetes")
	run(t, "gradmesh train kubernetes/job.yaml "+adult+"/train.csv.gz --dry-run")
	misspelt := workplace(t) + "/deploy/kubernetes"
	edit(misspelt, "pod.yaml", "livenessProbe", "livenesProbe")
	refused(t, validate+misspelt, "livenesProbe")

	dir := workplace(t)
	startEtcd(t, dir)
	edit(dir, "deploy/kubernetes/kustomization.yaml", "etcd://etcd:2379/", etcdURL)
	write(dir, "deploy/kubernetes/job.yaml", longJob)
	finish(t, manual(dir, "Kubernetes", 0))
	k := &kubelet{t: t, shared: t.TempDir(), pods: map[string]*runningPod{}}
	k.until("six pods are ready", func() bool { return len(k.ready("")) == 6 })

	train := k.ready("gradmesh-train")[0]
	train.says("workers 4, servers 2")
	drained := []*runningPod{k.ready("gradmesh-workers")[0], k.ready("gradmesh-servers")[0]}
	for _, p := range drained {
		run(t, "kubectl delete --wait=false pod "+p.Metadata.Name)
	}
	finish(t, manual(dir, "Kubernetes", 1))
	k.until("the deleted pods have drained", func() bool { return drained[0].reported && drained[1].reported })
	drained[0].succeeds()
	drained[1].succeeds()
	if !train.running() {
		t.Fatal("the job has ended too soon")
	}
	train.signal(syscall.SIGKILL)
	k.until("all Jobs are complete", func() bool {
		return command("kubectl wait jobs --all --for=condition=Complete --timeout=0").Run() == nil
	})
	if len(k.pods) != 9 {
		t.Errorf("%d pods have run, want the first six, two in place of others, and one more server", len(k.pods))
	}
	wantDigest(t, k.shared+"/models/adult", longDigest(t))
}
