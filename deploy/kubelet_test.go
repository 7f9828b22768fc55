//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A kubelet stands in for the real one, which needs a container runtime. It runs each pod's
// command as a process with a loopback address of its own, and with folders for its volumes.
type kubelet struct {
	t      *testing.T
	shared string // the persistent volume
	pods   map[string]*runningPod
}

type runningPod struct {
	pod
	*process
	ip       string
	draining bool
	reported bool
}

type probe struct{ HTTPGet struct{ Path, Port string } }

type source struct{ Name, SecretName, ClaimName string }

type pod struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Spec     struct {
		Containers [1]struct {
			Args    []string
			EnvFrom []struct{ ConfigMapRef source }
			Env     []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
			Ports []struct {
				Name          string
				ContainerPort int
			}
			LivenessProbe, ReadinessProbe probe
			VolumeMounts                  []struct{ Name, MountPath string }
		}
		Volumes []struct {
			Name                                     string
			ConfigMap, Secret, PersistentVolumeClaim source
		}
	}
}

func get[T any](t *testing.T, what string) (v T) {
	check(json.Unmarshal([]byte(run(t, "kubectl get --output=json "+what)), &v))
	return v
}

// sync takes every pod one step on.
func (k *kubelet) sync() {
	for _, p := range get[struct{ Items []pod }](k.t, "pods").Items {
		name := p.Metadata.Name
		switch r := k.pods[name]; {
		case r == nil:
			// A pod that is on no node would be deleted without a grace period.
			run(k.t, "kubectl create --filename="+write(k.t.TempDir(), "binding.yaml",
				"{apiVersion: v1, kind: Binding, metadata: {name: "+name+"}, target: {kind: Node, name: here}}"))
			r = &runningPod{pod: p, ip: fmt.Sprint("127.0.1.", len(k.pods)+1)}
			k.pods[name] = r
			k.launch(r)
		case r.running() && p.Metadata.DeletionTimestamp != "" && !r.draining:
			r.draining = true
			r.signal(syscall.SIGTERM)
		case r.running() || r.reported:
		case r.status() != 0 && !r.draining:
			k.launch(r)
		default:
			r.reported = true
			phase := map[bool]string{true: "Succeeded", false: "Failed"}[r.status() == 0]
			run(k.t, "kubectl patch pod "+name+` --subresource=status --patch={"status":{"phase":"`+phase+`"}}`)
		}
	}
}

func (k *kubelet) launch(p *runningPod) {
	c := &p.Spec.Containers[0]
	var mounts []string
	for _, m := range c.VolumeMounts {
		mounts = append(mounts, m.MountPath, k.volume(&p.pod, m.Name))
	}
	outside := strings.NewReplacer(mounts...).Replace
	values := map[string]string{"TMPDIR": "/tmp"}
	for _, from := range c.EnvFrom {
		if name := from.ConfigMapRef.Name; name != "" {
			maps.Copy(values, get[struct{ Data map[string]string }](k.t, "configmap "+name).Data)
		}
	}
	for _, e := range c.Env {
		if values[e.Name] = e.Value; e.ValueFrom.FieldRef.FieldPath == "status.podIP" {
			values[e.Name] = p.ip
		}
	}
	cmd := exec.Command("gradmesh", c.Args...)
	for name, value := range values {
		cmd.Env = append(cmd.Env, name+"="+outside(value))
		for i := range cmd.Args {
			cmd.Args[i] = strings.ReplaceAll(cmd.Args[i], "$("+name+")", value)
		}
	}
	for i := range cmd.Args {
		cmd.Args[i] = outside(cmd.Args[i])
	}
	p.process = start(k.t, cmd)
}

// volume returns a folder with a volume's contents.
func (k *kubelet) volume(p *pod, name string) string {
	dir := k.t.TempDir()
	for _, v := range p.Spec.Volumes {
		switch {
		case v.Name != name:
		case v.PersistentVolumeClaim.ClaimName != "":
			run(k.t, "kubectl get persistentvolumeclaim "+v.PersistentVolumeClaim.ClaimName)
			return k.shared
		case v.ConfigMap.Name != "":
			for file, text := range get[struct{ Data map[string]string }](k.t, "configmap "+v.ConfigMap.Name).Data {
				write(dir, file, text)
			}
		case v.Secret.SecretName != "":
			for file, text := range get[struct{ Data map[string][]byte }](k.t, "secret "+v.Secret.SecretName).Data {
				write(dir, file, string(text))
			}
		}
	}
	return dir
}

// ready reports whether both probes succeed.
func (p *runningPod) ready() bool {
	c, passed := &p.Spec.Containers[0], 0
	for _, probe := range []probe{c.LivenessProbe, c.ReadinessProbe} {
		for _, port := range c.Ports {
			if port.Name != probe.HTTPGet.Port {
				continue
			}
			if r, err := http.Get(fmt.Sprint("http://", p.ip, ":", port.ContainerPort, probe.HTTPGet.Path)); err == nil && r.Body.Close() == nil && r.StatusCode == http.StatusOK {
				passed++
			}
		}
	}
	return passed == 2
}

// ready returns the pods whose names start so, that are ready and not on their way out.
func (k *kubelet) ready(prefix string) (pods []*runningPod) {
	for _, name := range slices.Sorted(maps.Keys(k.pods)) {
		if p := k.pods[name]; strings.HasPrefix(name, prefix) && !p.draining && p.ready() {
			pods = append(pods, p)
		}
	}
	return pods
}

func (k *kubelet) until(what string, happened func() bool) {
	k.t.Helper()
	await(k.t, what, func() bool {
		k.sync()
		return happened()
	})
}
