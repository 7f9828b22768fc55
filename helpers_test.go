package gradmesh_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

func TestMain(m *testing.M) {
	// The same cases every time, unless -rapid.seed asks for others.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	// The tests' servers have no token, whatever the developer's own have.
	if err := errors.Join(os.Unsetenv("GRADMESH_TOKEN"), os.Unsetenv("GRADMESH_TOKEN_FILE")); err != nil {
		panic(err)
	}
	m.Run()
}

var ctx = context.Background()

// tb is what package testing and package rapid have in common.
type tb interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func check(t tb, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// must panics on an error, for calls that only set a test up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A layout is a number of servers, where none means an embedded store.
type layout int

const embedded layout = 0

var layouts = []layout{embedded, 1, 3}

func (l layout) String() string {
	if l == embedded {
		return "embedded"
	}
	return fmt.Sprint("servers=", int(l))
}

// start returns the target of a new, empty store.
func (l layout) start(t tb) string {
	var addresses []string
	for range l {
		s := must(pserver.Listen("127.0.0.1:0", pserver.Options{}))
		t.Cleanup(func() { check(t, s.Close()) })
		addresses = append(addresses, s.Addr())
	}
	return strings.Join(addresses, ",")
}

func (l layout) open(t tb, o gradmesh.Options) *gradmesh.Client { return connect(t, l.start(t), o) }

func connect(t tb, target string, o gradmesh.Options) *gradmesh.Client {
	c := must(gradmesh.Open(ctx, target, o))
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// everywhere runs a test on each layout: a program must not be able to tell them apart.
func everywhere(t *testing.T, test func(t *testing.T, on layout)) {
	for _, on := range layouts {
		t.Run(on.String(), func(t *testing.T) { test(t, on) })
	}
}

// A crew is some workers of the same servers, by rank.
type crew []*gradmesh.Client

func (l layout) hire(t tb, o gradmesh.Options) (workers crew, outsider *gradmesh.Client) {
	target := l.start(t)
	o.Timeout = 20 * time.Second
	for o.Rank = 0; o.Rank < o.Workers; o.Rank++ {
		workers = append(workers, connect(t, target, o))
	}
	return workers, connect(t, target, gradmesh.Options{})
}

// each runs a function for all workers side by side.
func (workers crew) each(t tb, work func(rank int, c *gradmesh.Client) error) {
	t.Helper()
	errs := make([]error, len(workers))
	var wg sync.WaitGroup
	for rank, c := range workers {
		wg.Go(func() { errs[rank] = work(rank, c) })
	}
	wg.Wait()
	check(t, errors.Join(errs...))
}

// wantError requires an error of the given kind that mentions every word.
func wantError(t tb, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, want one of kind %q", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error %q does not mention %q", err, word)
		}
	}
}

// wantSame compares exactly. Like the digest it takes -0 for +0; NaN fails.
func wantSame[T gradmesh.Number](t tb, what string, got, want []T) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

func rows(table *gradmesh.Table, ids ...gradmesh.ID) []float32 {
	dst := make([]float32, len(ids)*table.Dim())
	return must(dst, table.Pull(ctx, dst, ids))
}

func values[T gradmesh.Number](tensor *gradmesh.TensorOf[T]) []T {
	n := 1
	for _, d := range tensor.Shape() {
		n *= d
	}
	dst := make([]T, n)
	return must(dst, tensor.Pull(ctx, dst))
}

// noise returns numbers of mixed magnitudes, whose sum depends on their order.
func noise(r *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(math.Ldexp(r.Float64()-0.5, r.IntN(8)-4))
	}
	return x
}

var normal = gradmesh.Init{Kind: gradmesh.Normal, Std: 0.5}

// lamb has scalars that change with the step, reductions within reductions, and
// more state than any built-in rule.
var lamb = optim.Config{Formula: `
	m = 0.9*m + 0.1*g;  v = 0.99*v + 0.01*g^2;  peak = max(peak, max(abs(g)))
	u = m/(1 - 0.9^t) / (sqrt(v/(1 - 0.99^t)) + 1e-6) + 0.01*(w - mean(w))
	last = 0.5*last + lr*u*where(norm(u) > 0, (norm(w) + 1)/norm(u), 1)/(1 + peak)
	w -= last`}

// scaled is a rule in Go: momentum, over a running sum of each row's largest gradient.
type scaled struct{ Keep float32 }

func init() { optim.Register("scaled", scaled{Keep: 0.9}) }

func (scaled) Init() (optim.Traits, error) {
	return optim.Traits{State: []optim.State{{Name: "m"}, {Name: "peaks", PerRow: true, Initial: 1}}}, nil
}

func (r scaled) Update(s optim.Span) {
	m, peaks := s.State[0], s.State[1]
	for i, g := range s.Grad {
		if i%s.Dim == 0 {
			peaks[i/s.Dim] += max(0, slices.Max(s.Grad[i:][:s.Dim]))
		}
		m[i], s.Grad[i] = float32(r.Keep*m[i])+g, 7
		s.Values[i] -= float32(s.Rate/float64(s.Step)) * m[i] / peaks[i/s.Dim]
	}
}

// everyRule lists each rule, with each argument that changes its code path.
var everyRule = []optim.Config{
	optim.New(optim.SGD, 0.1),
	{Rule: optim.SGD, LR: new(0.1), Momentum: new(0.9), Dampening: new(0.2)},
	{Rule: optim.SGD, LR: new(0.1), Momentum: new(0.9), Nesterov: new(true)},
	{Rule: optim.Adagrad, LR: new(0.1), Eps: new(0.0)},
	{Rule: optim.Adagrad, LRDecay: new(0.1), InitialAccumulatorValue: new(0.5)},
	{Rule: optim.RowwiseAdagrad, Eps: new(0.0)},
	{Rule: optim.RowwiseAdagrad, InitialAccumulatorValue: new(0.5)},
	{Rule: optim.Adadelta},
	{Rule: optim.RMSProp},
	{Rule: optim.RMSProp, Centered: new(true), Momentum: new(0.5), Eps: new(0.0)},
	{Rule: optim.Adam, LR: new(0.05), Eps: new(0.0)},
	{Rule: optim.Adam, LR: new(0.05), AMSGrad: new(true), Betas: []float64{0.5, 0.6}},
	{Rule: optim.Adamax},
	{Rule: optim.FTRL, Beta: new(0.0)},
	{Formula: "m = 0.9*m + g; w = w - lr*sign(m)"},
	{Formula: "s += g*g; w -= lr*g/(sqrt(s) + eps)", Constants: map[string]float64{"eps": 1e-8}, State: map[string]float64{"s": 0.5}},
	lamb,
	{Rule: "scaled", Constants: map[string]float64{"keep": 0.5}},
}

// everyExtra lists the settings that go with any rule.
var everyExtra = map[string]func(*optim.Config){
	"plain":      func(*optim.Config) {},
	"l1":         func(c *optim.Config) { c.L1 = 0.01 },
	"l2":         func(c *optim.Config) { c.L2 = 0.1 },
	"occurrence": func(c *optim.Config) { c.L2PerOccurrence = 0.1 },
	"clip":       func(c *optim.Config) { c.ClipValue, c.ClipRowNorm = 0.2, 0.25 },
	"decay": func(c *optim.Config) {
		if c.Rule != optim.FTRL {
			c.Decay = 0.1
		}
	},
	"schedule": func(c *optim.Config) { c.Schedule = &optim.Schedule{Kind: optim.Cosine, WarmupSteps: 3, Steps: 12} },
}
