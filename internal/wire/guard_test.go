package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/testnet"
)

const aToken = "0123456789abcdef-a"

// The rule is tested apart from Listen, so that a fault in it opens no port.
func TestOnlyLoopbackNeedsNoGuard(t *testing.T) {
	resolve := func(_ context.Context, _, host string) (ips []netip.Addr, _ error) {
		for _, ip := range map[string][]string{
			"home": {"::1", "::ffff:127.0.0.1"}, "away": {"192.0.2.1"}, "both": {"127.0.0.1", "192.0.2.1"},
		}[host] {
			ips = append(ips, netip.MustParseAddr(ip))
		}
		return ips, nil
	}
	for address, want := range map[string]string{
		"127.0.0.1:3000": "127.0.0.1:3000", "127.8.9.1:0": "127.8.9.1:0", "[::1]:1": "[::1]:1", "home:7": "127.0.0.1:7",
	} {
		if got, err := (Security{}).permit(address, resolve); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", address, got, err, want)
		}
	}

	authority := testnet.NewAuthority()
	weakened := func(change func(*tls.Config)) Security {
		s := Security{TLS: authority.Mutual()}
		change(s.TLS)
		return s
	}
	open := []Security{
		{},
		weakened(func(c *tls.Config) { c.ClientAuth = tls.VerifyClientCertIfGiven }),
		weakened(func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert }),
		weakened(func(c *tls.Config) { c.ClientCAs = nil }),
	}
	allowed := []Security{{Token: aToken}, {TLS: authority.Mutual()}, {Insecure: true}}
	for _, address := range []string{":3000", "0.0.0.0:3000", "[::]:3000", "192.0.2.1:3000", "[::ffff:192.0.2.1]:1", "away:1", "both:1"} {
		for i, s := range open {
			if _, err := s.permit(address, resolve); !errors.Is(err, errExposed) {
				t.Errorf("%s, open setting %d: %v", address, i, err)
			}
		}
		for i, s := range allowed {
			if got, err := s.permit(address, resolve); got != address || err != nil {
				t.Errorf("%s, allowed setting %d: %q, %v", address, i, got, err)
			}
		}
	}
}

func TestListenRefusesBadArguments(t *testing.T) {
	for _, c := range []struct {
		address string
		s       Security
		want    string
	}{
		{"0.0.0.0:99999", Security{}, "needs a token"}, // a port that nothing could bind
		{"127.0.0.1", Security{}, "HOST:PORT"},
		{"127.0.0.1:", Security{}, "HOST:PORT"},
		{"127.0.0.1:99999", Security{}, "HOST:PORT"},
		{"127.0.0.1:0", Security{Token: "secret"}, "at least 16"},
		{"127.0.0.1:0", Security{TLS: &tls.Config{}}, "needs a certificate"},
	} {
		if _, err := Listen(c.address, c.s); !errors.Is(err, param.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.address, err, c.want)
		}
	}
}

func TestTokenFromEnvironment(t *testing.T) {
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for i, c := range []struct {
		value, path, want string
		err               error
	}{
		{},
		{value: aToken + "\n", want: aToken},
		{value: aToken, path: file("another token, as long"), want: aToken},
		{path: file("\ufeff " + aToken + "\r\n"), want: aToken},
		{value: "short", err: param.ErrInvalid},
		{path: file(" \n"), err: param.ErrInvalid},
		{path: file(strings.Repeat("x", maxTokenFileBytes+1)), err: param.ErrInvalid},
		{path: filepath.Join(t.TempDir(), "missing"), err: fs.ErrNotExist},
	} {
		t.Setenv("GRADMESH_TOKEN", c.value)
		t.Setenv("GRADMESH_TOKEN_FILE", c.path)
		if got, err := TokenFromEnvironment(); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("case %d: got %q, %v; want %q, %v", i, got, err, c.want, c.err)
		}
	}
}
