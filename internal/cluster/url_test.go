package cluster_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/cluster"
	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
	"github.com/gradmesh/gradmesh/internal/wire"
)

func TestURLs(t *testing.T) {
	for _, text := range []string{"etcd://a:1/j", "etcd://10.0.0.1:2379,[::1]:2379,etcd-0.etcd:2379/My_job-1.2", "etcd://a:1/@j"} {
		u, err := cluster.Parse(text)
		if check(t, err); u.String() != text || u.Embedded() != strings.Contains(text, "@") {
			t.Errorf("%s is read as %#v", text, u)
		}
	}
	for text, cause := range map[string]string{
		"": "want etcd://", "a:1/j": "want etcd://", "http://a:1/j": "want etcd://", "etcd://a:1": "want etcd://", "etcd://a:1/": "want etcd://",
		"etcd://a:1/j/k": "name", "etcd://a:1/j/": "name", "etcd://a:1/..": "name", "etcd://a:1/@": "name", "etcd://a:1/j\n": "name",
		"etcd://a:1/j?x=1": "name", "etcd://a:1/" + strings.Repeat("j", 129): "128",
		"etcd:///j": "HOST:PORT", "etcd://a/j": "HOST:PORT", "etcd://:1/j": "HOST:PORT", "etcd://a:0/j": "port", "etcd://a:65536/j": "port",
		"etcd://a:1,/j": "HOST:PORT", "etcd://a:1, b:1/j": "HOST:PORT", "etcd://a:1,a:1/j": "twice",
		"etcd://" + strings.Repeat("a:1,", 16) + "a:1/j": "at most 16",
		"etcd://me:secret@a:1/j":                         "GRADMESH_ETCD_PASSWORD", "etcd://me:secret/@a:1/j": "GRADMESH_ETCD_PASSWORD", "https://me:secret@a:1/j": "credentials",
	} {
		_, err := cluster.Parse(text)
		if wantError(t, err, param.ErrInvalid, cause); strings.Contains(err.Error(), "secret") {
			t.Errorf("%q repeats a password", err)
		}
	}
}

func TestAdvertise(t *testing.T) {
	u := cluster.URL{Endpoints: []string{testnet.Reserve(t)}, Job: "j"}
	everywhere, one := &net.TCPAddr{IP: net.IPv6zero, Port: 7}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2), Port: 7}
	for _, c := range []struct {
		listen     net.Addr
		host, want string
	}{
		{one, "", "127.0.0.2:7"}, {everywhere, "", "127.0.0.1:7"}, {one, "node-1", "node-1:7"}, {one, "::1", "[::1]:7"}, {one, "[::1]", "[::1]:7"},
		{one, "node:80", ""}, {one, "0.0.0.0", ""}, {one, "a,b", ""},
	} {
		if got, err := cluster.Advertise(c.listen, c.host, u); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%v as %q: got %q and %v, want %q", c.listen, c.host, got, err, c.want)
		}
	}
}

func TestIncompleteCredentialsAreRefused(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	check(t, os.WriteFile(empty, []byte("\n"), 0o600))
	for _, c := range []struct{ name, value, cause string }{
		{"USER", "me", "go together"}, {"PASSWORD", "secret", "go together"}, {"CERT", empty, "go together"},
		{"PASSWORD_FILE", empty, "empty"}, {"PASSWORD_FILE", empty + "-not", "no such file"}, {"CA", empty, "no PEM"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("GRADMESH_ETCD_"+c.name, c.value)
			_, err := cluster.Open(t.Context(), "etcd://"+testnet.Reserve(t)+"/j", wire.Security{}, patience)
			wantError(t, err, param.ErrInvalid, "GRADMESH_ETCD_"+c.name, c.cause)
		})
	}
}
