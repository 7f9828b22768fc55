package gradmesh

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/gradmesh/gradmesh/internal/embedded"
	"github.com/gradmesh/gradmesh/internal/link"
	"github.com/gradmesh/gradmesh/internal/param"
)

// openLink connects to a target, with resolved options.
func openLink(_ context.Context, target string, o Options, _ func() WorkerStatus) (link.Link, error) {
	if target == "" {
		if o.Workers > 1 {
			return nil, fmt.Errorf("%w: workers is %d, but an embedded store has one; name some servers", ErrInvalid, o.Workers)
		}
		return embedded.New(o.Threads), nil
	}
	if _, err := parseTarget(target); err != nil {
		return nil, err
	}
	return nil, ErrUnsupported
}

func readStatus(_ context.Context, target string, _ Options) (Status, error) {
	if _, err := parseTarget(target); err != nil {
		return Status{}, err
	}
	return Status{}, ErrUnsupported
}

func parseTarget(target string) ([]string, error) {
	if scheme, _, ok := strings.Cut(target, "://"); ok {
		return nil, fmt.Errorf("%w: %s:// is no kind of target; want host:port,host:port", ErrUnsupported, scheme)
	}
	var addresses []string
	for address := range strings.SplitSeq(target, ",") {
		address = strings.TrimSpace(address)
		_, port, _ := net.SplitHostPort(address)
		switch n, err := strconv.ParseUint(port, 10, 16); {
		case err != nil || n == 0:
			return nil, fmt.Errorf("%w: server %q; want host:port, with a port from 1 to 65535", ErrInvalid, address)
		case slices.Contains(addresses, address):
			return nil, fmt.Errorf("%w: server %s is named twice", ErrInvalid, address)
		case len(addresses) == param.Shards:
			return nil, fmt.Errorf("%w: more than %d servers", ErrLimit, param.Shards)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}
