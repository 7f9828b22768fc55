package cluster

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gradmesh/gradmesh/internal/param"
)

const (
	// Scheme starts every URL.
	Scheme = "etcd://"

	maxEndpoints = 16
)

var (
	// A name has no slash, so one job's keys cannot lie among another's.
	jobName  = regexp.MustCompile(`^@?[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	hostName = regexp.MustCompile(`^[A-Za-z0-9._:%-]+$`)
)

// A URL says where a job's board is.
type URL struct {
	Endpoints []string // HOST:PORT of members of one etcd
	Job       string
}

// Parse reads etcd://HOST:PORT[,HOST:PORT...]/JOB.
func Parse(text string) (URL, error) {
	rest, ok := strings.CutPrefix(text, Scheme)
	hosts, job, _ := strings.Cut(rest, "/")
	if at := strings.Index(text, "@"); at >= 0 && (!strings.HasPrefix(job, "@") || strings.ContainsAny(text[at+1:], "@:") || strings.Contains(hosts, "@")) {
		// The text may hold a password, so it is not repeated.
		return URL{}, fmt.Errorf("%w: a cluster's URL holds no credentials; set $GRADMESH_ETCD_USER and $GRADMESH_ETCD_PASSWORD", param.ErrInvalid)
	}
	refuse := func(format string, args ...any) (URL, error) {
		return URL{}, fmt.Errorf("%w: cluster %.200q: %s", param.ErrInvalid, text, fmt.Sprintf(format, args...))
	}
	u := URL{strings.Split(hosts, ","), job}
	switch {
	case !ok || job == "":
		return refuse("want %sHOST:PORT/JOB", Scheme)
	case !jobName.MatchString(job):
		return refuse("a job's name has up to 128 letters, digits, dots, dashes and underscores, and starts with a letter or a digit")
	case len(u.Endpoints) > maxEndpoints:
		return refuse("it has %d endpoints, and at most %d are allowed", len(u.Endpoints), maxEndpoints)
	}
	for i, endpoint := range u.Endpoints {
		host, port, _ := net.SplitHostPort(endpoint)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || !hostName.MatchString(host) {
			return refuse("%.200q is not HOST:PORT, with a port from 1 to 65535", endpoint)
		}
		if slices.Contains(u.Endpoints[:i], endpoint) {
			return refuse("%s is named twice", endpoint)
		}
	}
	return u, nil
}

func (u URL) String() string { return Scheme + strings.Join(u.Endpoints, ",") + "/" + u.Job }

// Embedded reports whether the etcd is inside a Gradmesh process, and so guarded as servers are.
func (u URL) Embedded() bool { return strings.HasPrefix(u.Job, "@") }

// Advertise returns the address at which other members reach a listener: on
// host if that is given, else on the listener's own. If that is unspecified, it
// is the one from which this machine reaches etcd.
func Advertise(listen net.Addr, host string, u URL) (string, error) {
	own, port, err := net.SplitHostPort(listen.String())
	if err != nil {
		return "", fmt.Errorf("advertise %v: %w", listen, err)
	}
	switch {
	case host != "":
		if err := CheckHost(host); err != nil {
			return "", err
		}
		return net.JoinHostPort(strings.Trim(host, "[]"), port), nil
	case own != "" && !net.ParseIP(own).IsUnspecified():
		return listen.String(), nil
	}
	err = fmt.Errorf("%w: there is no cluster", param.ErrInvalid)
	for _, endpoint := range u.Endpoints {
		var conn net.Conn
		if conn, err = net.Dial("udp", endpoint); err == nil { // picks a route, and sends nothing
			defer conn.Close()
			own, _, _ = net.SplitHostPort(conn.LocalAddr().String())
			return net.JoinHostPort(own, port), nil
		}
	}
	return "", fmt.Errorf("find this host's address, which --advertise can give: %w", err)
}

// CheckHost refuses what cannot be advertised.
func CheckHost(host string) error {
	bare := strings.Trim(host, "[]")
	ip := net.ParseIP(bare)
	if !hostName.MatchString(bare) || ip.IsUnspecified() || ip == nil && strings.Contains(bare, ":") {
		return fmt.Errorf("%w: advertise %.200q: want the name or IP address of one host, without a port", param.ErrInvalid, host)
	}
	return nil
}
