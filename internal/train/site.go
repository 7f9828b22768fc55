package train

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/internal/child"
	"github.com/gradmesh/gradmesh/internal/feed"
	"github.com/gradmesh/gradmesh/internal/job"
	"github.com/gradmesh/gradmesh/internal/nn"
	"github.com/gradmesh/gradmesh/internal/wire"
	"github.com/gradmesh/gradmesh/pserver"
)

// A site is everything that a run starts on this machine: its servers, the
// parent's own client, and its workers. Whichever fails first cancels the rest.
type site struct {
	Options
	cancel context.CancelCauseFunc

	addresses []string
	listeners []*pserver.Server
	servers   []*child.Process
	// The first rig validates and saves, and a lone worker trains with it too.
	rigs    []rig
	crew    *crew
	workers []*child.Process
	running sync.WaitGroup // the goroutines of workers in this process
}

// inquest is how long the news that some peer is missing waits for that peer's
// own error, or for word of its death.
const inquest = 500 * time.Millisecond

// fail ends the run, unless it has ended.
func (s *site) fail(err error) {
	if !errors.Is(err, gradmesh.ErrUnavailable) {
		s.cancel(err)
		return
	}
	time.AfterFunc(inquest, func() { s.cancel(err) })
}

func (s *site) target() string { return strings.Join(s.addresses, ",") }

func (s *site) start(ctx context.Context, j *job.Job, graph *nn.Graph, set *feed.Set) error {
	if err := s.startServers(ctx); err != nil {
		return err
	}
	alone := post{Target: s.target(), Workers: 1, Threads: s.Threads, Device: s.Device, Trace: s.trace, Timeout: s.Timeout}
	if s.addresses == nil {
		alone.MaxMemory = s.MaxMemory
	}
	own, err := openRig(ctx, j, graph, alone, s.Workers == 1)
	if err != nil {
		return err
	}
	s.rigs, s.crew = []rig{own}, &crew{training: &j.Training, reports: make(chan report, s.Workers)}
	if s.Workers > 1 {
		s.crew.beats, s.crew.timeout, s.crew.patience = time.Tick(alone.beat()), s.Timeout, int(s.Timeout/alone.beat())
	}
	listen := func(r report) {
		select {
		case s.crew.reports <- r:
		case <-ctx.Done():
		}
	}
	for rank := range s.Workers {
		p, m := alone, &member{name: fmt.Sprint("worker ", rank), orders: make(chan order, 1), busy: true}
		p.Rank, p.Workers, p.Threads, p.Device = rank, s.Workers, share(s.Threads, s.Workers, rank), shareGPUs(s.Device, s.Workers, rank)
		if placement, _ := place(j, graph, p); rank == 0 && placement != nil {
			s.Console.Placed(graph, *placement)
		}
		s.crew.members = append(s.crew.members, m)
		if s.Workers > 1 && s.Program != "" {
			err = s.startChild(m, briefing{post: p, Job: j}, set, listen)
		} else {
			w := &worker{post: p, rig: own, training: &j.Training, set: set, stepped: s.Stepped, listen: listen}
			err = s.startHere(ctx, m, w, j, graph)
		}
		if err != nil {
			return err
		}
	}
	return s.crew.muster(ctx)
}

// share returns one's part of n things, or one of them if they are too few.
func share(n, among, rank int) int { return max(1, (n+among-1-rank)/among) }

func (s *site) startHere(ctx context.Context, m *member, w *worker, j *job.Job, graph *nn.Graph) (err error) {
	if s.Workers > 1 {
		if w.rig, err = openRig(ctx, j, graph, w.post, true); err != nil {
			return err
		}
		s.rigs = append(s.rigs, w.rig)
	}
	go w.pulse(ctx)
	s.running.Go(func() {
		err := w.serve(ctx, m.orders)
		if err != nil && s.Workers > 1 {
			s.fail(fmt.Errorf("%s: %w", m.name, explain(err)))
		} else if err != nil {
			s.fail(explain(err))
		}
	})
	return nil
}

func (s *site) startChild(m *member, b briefing, set *feed.Set, listen func(report)) error {
	loan, files := set.Lend()
	b.Data, b.Files = loan, len(files)
	// One more thread sends gradients while the others compute.
	p, err := child.Start(m.name, []string{s.Program, "worker", "--threads", strconv.Itoa(min(b.Threads+1, max(s.Threads, 2)))}, files)
	if err != nil {
		return err
	}
	s.workers, m.name = append(s.workers, p), p.String()
	go func() { s.fail(relay(p, b, m.orders, listen)) }()
	return nil
}

// startServers starts none for a lone worker that can keep the parameters itself.
func (s *site) startServers(ctx context.Context) error {
	const anyPort = "127.0.0.1:0"
	if s.Servers == 0 && s.Workers == 1 {
		return nil
	}
	// Children and clients find the same token for themselves.
	token, err := wire.TokenFromEnvironment()
	if err != nil {
		return err
	}
	for i, n := 0, max(s.Servers, 1); i < n; i++ {
		threads := share(s.Threads, n, i)
		if s.Servers == 0 || s.Program == "" {
			server, err := pserver.Listen(anyPort, pserver.Options{Token: token, MaxMemory: s.MaxMemory, Threads: threads})
			if err != nil {
				return err
			}
			s.listeners, s.addresses = append(s.listeners, server), append(s.addresses, server.Addr())
			continue
		}
		p, err := child.Start(fmt.Sprint("server ", i), []string{
			s.Program, "pserver", "--child", "--listen", anyPort,
			"--threads", strconv.Itoa(threads), "--max-memory", strconv.FormatInt(s.MaxMemory, 10),
		}, nil)
		if err != nil {
			return err
		}
		s.servers = append(s.servers, p)
		go func() { s.fail(p.Wait()) }()
	}
	for _, p := range s.servers {
		address, err := s.addressOf(ctx, p)
		if err != nil {
			return err
		}
		s.addresses = append(s.addresses, address)
	}
	return nil
}

func (s *site) addressOf(ctx context.Context, server *child.Process) (string, error) {
	found := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(server.Out).ReadString('\n')
		if address, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on "); ok {
			found <- address
		}
		_, _ = io.Copy(io.Discard, server.Out)
	}()
	select {
	case address := <-found:
		return address, nil
	case <-time.After(s.Timeout):
		return "", fmt.Errorf("%v did not start to listen within %v", server, s.Timeout)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// name puts the names of child servers beside their addresses in an error.
func (s *site) name(err error) error {
	for i, p := range s.servers[:min(len(s.servers), len(s.addresses))] {
		if errors.Is(err, gradmesh.ErrUnavailable) && strings.Contains(err.Error(), s.addresses[i]) {
			return fmt.Errorf("%w; %s is %v", err, s.addresses[i], p)
		}
	}
	return err
}

// finish stops a site whose work is done, and says where its time went.
func (s *site) finish(ctx context.Context) (gradmesh.Status, error) {
	s.cancel(nil) // so that the children's ends are no failures
	// A client describes itself to the servers as it closes.
	err := s.stopWorkers(s.Timeout)
	for _, r := range s.rigs {
		err = cmp.Or(err, r.close())
	}
	if s.addresses == nil {
		return gradmesh.Status{Workers: []gradmesh.WorkerStatus{s.rigs[0].client.Stats()}}, err
	}
	status, unread := gradmesh.ReadStatus(ctx, s.target(), gradmesh.Options{Timeout: s.Timeout})
	return status, cmp.Or(err, unread, s.stopServers(s.Timeout))
}

// abandon stops a site that has failed.
func (s *site) abandon() {
	var grace time.Duration
	if s.trace != nil {
		grace = farewell // children hold the last spans, which show the failure
	}
	_ = s.stopWorkers(grace)
	for _, r := range s.rigs {
		r.drop()
	}
	_ = s.stopServers(0)
}

func (s *site) stopWorkers(grace time.Duration) error {
	if s.crew == nil {
		return nil
	}
	for _, m := range s.crew.members {
		close(m.orders)
	}
	s.running.Wait()
	return child.Stop(grace, s.workers...)
}

func (s *site) stopServers(grace time.Duration) error {
	err := child.Stop(grace, s.servers...)
	for _, l := range s.listeners {
		err = cmp.Or(err, l.Close())
	}
	return err
}
