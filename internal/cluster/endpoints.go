package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gradmesh/gradmesh/internal/param"
)

const (
	// An attempt that has no answer after hedgeAfter gets company, on the next
	// endpoint; one that fails is replaced after retryAfter. Both waits grow.
	hedgeAfter     = 400 * time.Millisecond
	retryAfter     = 20 * time.Millisecond
	longestHedge   = time.Second
	longestRetry   = 250 * time.Millisecond
	attemptTimeout = 10 * time.Second
)

var errSilent = errors.New("it does not answer")

// endpoints are the connections to the members of one etcd.
type endpoints struct {
	addresses []string
	access    *access
	token     atomic.Pointer[string] // all members accept it; nil until there is one

	mu          sync.Mutex
	connections []*connection // nil where there is none
	preferred   int           // the last to be the first with an answer
}

func newEndpoints(addresses []string, a *access) *endpoints {
	return &endpoints{addresses: addresses, access: a, connections: make([]*connection, len(addresses))}
}

func (e *endpoints) String() string { return "etcd at " + strings.Join(e.addresses, ",") }

// A connection is dropped when it fails, so that no backoff, gRPC's or TCP's,
// outlasts an outage.
type connection struct {
	*grpc.ClientConn
	address string
	access  *access
	dialErr atomic.Pointer[error] // gRPC keeps only its text
	heard   atomic.Int64          // counts answers
}

func (e *endpoints) connect(i int) (*connection, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.connections == nil {
		return nil, errClosed
	}
	if e.connections[i] != nil {
		return e.connections[i], nil
	}
	c := &connection{address: e.addresses[i], access: e.access}
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///etcd",
		grpc.WithAuthority(c.address),
		grpc.WithTransportCredentials(e.access.transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := e.access.dial(ctx, c.address)
			if err != nil {
				c.dialErr.Store(&err)
			}
			return conn, err
		}))
	if err != nil {
		return nil, fmt.Errorf("%w: etcd at %s: %w", param.ErrInvalid, c.address, err)
	}
	e.connections[i] = c
	return c, nil
}

func (e *endpoints) drop(c *connection) {
	e.mu.Lock()
	if i := slices.Index(e.connections, c); i >= 0 {
		e.connections[i] = nil
	}
	e.mu.Unlock()
	c.Close()
}

func (e *endpoints) close() {
	e.mu.Lock()
	connections := e.connections
	e.connections = nil
	e.mu.Unlock()
	for _, c := range connections {
		if c != nil {
			c.Close()
		}
	}
}

// An outcome is an attempt's.
type outcome[T any] struct {
	value    T
	endpoint int
	conn     *connection
	err      error
	final    bool // the error is etcd's own verdict, and so every member's
}

// call makes attempts until one succeeds, etcd refuses or ctx ends. They may
// overlap, and go on after it has returned. Unless nil, setback hears why each
// has failed.
func call[T any](ctx context.Context, e *endpoints, setback func(error), op func(context.Context, *connection) (T, error)) (T, *connection, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, nil, err
	}
	over := make(chan struct{})
	defer close(over)
	outcomes, causes := make(chan outcome[T]), make([]error, len(e.addresses))
	e.mu.Lock()
	first := e.preferred
	e.mu.Unlock()
	next := time.NewTimer(0)
	defer next.Stop()
	for n := 0; ; {
		select {
		case <-next.C:
			i := (first + n) % len(e.addresses)
			go func() {
				select {
				case outcomes <- attempt(ctx, e, i, op):
				case <-over:
				}
			}()
			n++
			next.Reset(min(hedgeAfter*time.Duration(1+n/len(causes)), longestHedge))
		case o := <-outcomes:
			if o.err == nil {
				e.mu.Lock()
				e.preferred = o.endpoint
				e.mu.Unlock()
				return o.value, o.conn, nil
			}
			if o.final {
				return none, nil, o.err
			}
			if ctx.Err() != nil {
				continue
			}
			causes[o.endpoint] = o.err
			if !slices.ContainsFunc(causes, func(err error) bool { return err == nil || errors.Is(err, param.ErrUnavailable) }) {
				return none, nil, e.summarise(causes)
			}
			if setback != nil {
				setback(e.summarise(causes))
			}
			next.Reset(min(retryAfter*time.Duration(1+n/len(causes)), longestRetry))
		case <-ctx.Done():
			return none, nil, fmt.Errorf("%w: %w", ctx.Err(), e.summarise(causes))
		}
	}
}

// summarise says on one line what is known of each endpoint, and each cause once.
func (e *endpoints) summarise(causes []error) (all error) {
	var distinct []error
	shared := map[string][]string{}
	for i, err := range causes {
		if err == nil {
			err = fmt.Errorf("%w: %w", param.ErrUnavailable, errSilent)
		}
		if shared[err.Error()] == nil {
			distinct = append(distinct, err)
		}
		shared[err.Error()] = append(shared[err.Error()], e.addresses[i])
	}
	for _, err := range distinct {
		if err = at(strings.Join(shared[err.Error()], ","), err); all != nil {
			err = fmt.Errorf("%w; %w", all, err)
		}
		all = err
	}
	return all
}

func at(address string, err error) error { return fmt.Errorf("etcd at %s: %w", address, err) }

// attempt is not cut short when another succeeds: it has yet to find out whether its connection is dead.
func attempt[T any](ctx context.Context, e *endpoints, i int, op func(context.Context, *connection) (T, error)) outcome[T] {
	c, err := e.connect(i)
	if err != nil {
		return outcome[T]{err: err, final: true}
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	began, heard := time.Now(), c.heard.Load()
	o := outcome[T]{endpoint: i, conn: c}
	token, err := e.logIn(ctx, c)
	if err == nil {
		o.value, err = op(withToken(ctx, token), c)
	}
	if err == nil {
		c.heard.Add(1)
		return o
	}
	if verdict := refusal(err, e.access.user); verdict != nil {
		o.err, o.final = at(c.address, verdict), true
		return o
	}
	// A token expires, is forgotten in a restart, or predates a change of roles, which etcd 3.4 has its own words for.
	if is(err, rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCAuthOldRevision) ||
		strings.Contains(err.Error(), "revision in header is old") {
		e.token.CompareAndSwap(token, nil)
	}
	o.err = c.explain(err)
	if c.GetState() == connectivity.TransientFailure || time.Since(began) > attemptTimeout/3 && c.heard.Load() == heard {
		e.drop(c)
	}
	return o
}

// logIn returns the token, which is nil or empty if none is needed.
func (e *endpoints) logIn(ctx context.Context, c *connection) (*string, error) {
	if token := e.token.Load(); token != nil || e.access.user == "" {
		return token, nil
	}
	r, err := pb.NewAuthClient(c).Authenticate(withToken(ctx, nil), &pb.AuthenticateRequest{Name: e.access.user, Password: e.access.password})
	if err != nil && !is(err, rpctypes.ErrGRPCAuthNotEnabled) {
		return nil, err
	}
	token := r.GetToken()
	e.token.Store(&token)
	return &token, nil
}

// withToken also has a member that knows of no leader fail at once.
func withToken(ctx context.Context, token *string) context.Context {
	md := metadata.Pairs(rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	if token != nil && *token != "" {
		md.Set(rpctypes.TokenFieldNameGRPC, *token)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// explain names the cause. The result is an ErrUnavailable if it may pass.
func (c *connection) explain(err error) error {
	text := status.Convert(err).Message()
	if _, inner, ok := strings.Cut(text, `desc = "`); ok {
		text = strings.ReplaceAll(strings.TrimSuffix(inner, `"`), `\"`, `"`)
	}
	kind := param.ErrUnavailable
	switch dialErr := c.dialErr.Load(); {
	case dialErr != nil && is(*dialErr, param.ErrDenied, param.ErrProtocol, param.ErrUnsupported, param.ErrInvalid):
		return *dialErr
	case dialErr != nil:
		text = "it is unreachable: " + (*dialErr).Error()
	case status.Code(err) == codes.DeadlineExceeded || status.Code(err) == codes.Canceled:
		text = errSilent.Error()
	case strings.Contains(text, "tls: "):
		kind, text = param.ErrDenied, "TLS: "+text[strings.Index(text, "tls: ")+len("tls: "):]
	case c.GetState() == connectivity.TransientFailure:
		text = fmt.Sprintf("it has hung up (%s)%s", text, c.access.hint)
	}
	return fmt.Errorf("%w: %s", kind, text)
}
