package hub

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gradmesh/gradmesh/internal/param"
	"github.com/gradmesh/gradmesh/internal/status"
	"github.com/gradmesh/gradmesh/internal/store"
	"github.com/gradmesh/gradmesh/internal/tick"
	"github.com/gradmesh/gradmesh/internal/wire"
)

// Options are a host's settings.
type Options struct {
	Threads   int
	MaxMemory int64 // of the parameters; 0 for no limit
	Logger    *slog.Logger
	// Keeper is nil for a server that has no generations.
	Keeper Keeper
}

// A Keeper answers what a server's clients ask of its cluster.
type Keeper interface {
	// Greet says why a Hello that names no generation is refused.
	Greet(hello *wire.Hello) error
	Describe(s *status.Server)
	Standing(ctx context.Context, m wire.Await) (wire.Standing, error)
	// Checkpoint waits until one is whole, or else only until steps may go on.
	Checkpoint(ctx context.Context, generation uint64, m wire.Checkpoint, whole bool) error
}

// A Host is what outlasts generations: the store, the counts and the clients
// that only watch. It is safe for concurrent use, except that only one
// goroutine may open, hold and fence.
type Host struct {
	options Options
	store   *store.Store
	memory  memory
	meter   meter
	clock   // all the hubs' times are its

	changes   atomic.Uint64 // rises once a parameter has been added, removed, written or stepped
	published atomic.Uint64 // rises once a claim has made something known

	lobby   *Hub                // of the clients that only watch
	current atomic.Pointer[Hub] // nil between generations

	life     context.Context // ends at Stop
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// sweepInterval is how late a time-out may come. Sweeping more often slows
// small requests down, by moving the threads that serve them to other cores.
const sweepInterval = 200 * time.Millisecond

// New returns a host with an empty store. Without a keeper it serves at once.
func New(o Options) *Host {
	host := &Host{options: o, store: store.New(store.Options{Threads: o.Threads, MaxMemory: o.MaxMemory})}
	// From the clock, so that a restarted server does not repeat a count.
	host.changes.Store(uint64(time.Now().UnixNano()))
	host.startClock()
	host.memory.setLimits(o.MaxMemory)
	host.life, host.stop = context.WithCancel(context.Background())
	if host.lobby = host.newHub(Generation{}, new(Contents)); o.Keeper == nil {
		host.Open(Generation{}, new(Contents))
	}
	host.sweeping.Go(func() {
		tick.Every(host.life, sweepInterval, func() {
			host.wind()
			host.lobby.sweep()
			if h := host.current.Load(); h != nil {
				h.sweep()
			}
		})
	})
	return host
}

// Open starts to serve a generation, which takes the contents over. The last must have been fenced.
func (host *Host) Open(g Generation, c *Contents) { host.current.Store(host.newHub(g, c)) }

// Fence ends the generation and hands its contents back, or returns nil if none
// is being served. It waits for no client longer than a moment.
func (host *Host) Fence() *Contents {
	if h := host.current.Swap(nil); h != nil {
		return h.fence()
	}
	return nil
}

// Tally returns a number that rises with whatever would change a checkpoint.
func (host *Host) Tally() uint64 { return host.changes.Load() + host.published.Load() }

// Step returns the highest version that is being served.
func (host *Host) Step() (highest uint64) {
	if h := host.current.Load(); h != nil {
		h.eachUnit(func(u *unit) { highest = max(highest, u.part.Version()) })
	}
	return highest
}

// Stop makes every call of Serve return.
func (host *Host) Stop() { host.stop() }

// Close frees what is being served. Every call of Serve must have returned.
func (host *Host) Close() {
	host.stop()
	host.sweeping.Wait()
	host.lobby.fence()
	host.Fence().Free()
}

// hubFor returns the hub that a client is to join.
func (host *Host) hubFor(hello *wire.Hello) (*Hub, error) {
	switch h, keeper := host.current.Load(), host.options.Keeper; {
	case hello.Servers == 0:
		return host.lobby, nil
	case keeper == nil && hello.Generation != 0:
		return nil, fmt.Errorf("%w: it is in no cluster, and so not in generation %d", wire.ErrFenced, hello.Generation)
	case keeper != nil && hello.Generation == 0:
		return nil, keeper.Greet(hello)
	case h == nil || h.generation.Number != hello.Generation:
		return nil, errOver(hello.Generation)
	default:
		return h, nil
	}
}

func errOver(generation uint64) error {
	return fmt.Errorf("%w: it does not serve generation %d", wire.ErrFenced, generation)
}

var errNoKeeper = fmt.Errorf("%w: it writes no checkpoints, as it has neither --checkpoint-dir nor --cluster", param.ErrUnsupported)
