package main

import (
	"bufio"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gradmesh/gradmesh"
	"github.com/gradmesh/gradmesh/optim"
	"github.com/gradmesh/gradmesh/pserver"
)

const asServer, token = "LION_TEST_SERVER", "the token of this test"

// The test's own process never registers the rule: only its children run main.
func TestMain(m *testing.M) {
	if os.Getenv(asServer) != "" {
		main()
	}
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func server(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, must(os.Executable()), args...)
	cmd.Env = append(os.Environ(), asServer+"=1", "GRADMESH_TOKEN="+token)
	return cmd
}

// start returns the address of a new server, which must end well when terminated.
func start(t *testing.T) string {
	cmd := server(t, "--listen", "127.0.0.1:0", "--max-memory", "64MiB")
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	t.Cleanup(func() {
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			t.Error(err)
		}
	})
	return strings.TrimSpace(strings.TrimPrefix(must(bufio.NewReader(out).ReadString('\n')), "listening on "))
}

func open(t *testing.T, servers ...string) *gradmesh.Client {
	c := must(gradmesh.Open(t.Context(), strings.Join(servers, ","), gradmesh.Options{Token: token}))
	t.Cleanup(func() { must(0, c.Close()) })
	return c
}

const tensorValues = 200_000 // several blocks

func declare(ctx context.Context, c *gradmesh.Client, config optim.Config) error {
	_, errTensor := c.Tensor(ctx, "w", gradmesh.TensorSpec{Shape: []int{tensorValues}, Optimizer: config})
	_, errTable := c.Table(ctx, "t", gradmesh.TableSpec{Dim: 3, Optimizer: config, Idle: gradmesh.Replay})
	return errors.Join(errTensor, errTable)
}

func train(ctx context.Context, c *gradmesh.Client, from, to uint64) (err error) {
	w, table := must(c.FindTensor(ctx, "w")), must(c.FindTable(ctx, "t"))
	grad := make([]float32, tensorValues)
	for step := from; step < to && err == nil; step++ {
		r := rand.New(rand.NewPCG(step, 0))
		for i := range grad {
			grad[i] = r.Float32() - 0.5
		}
		err = errors.Join(w.Push(ctx, grad), table.Push(ctx, []gradmesh.ID{r.Uint64N(5), r.Uint64N(5)}, grad[:6]))
	}
	return err
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if !errors.Is(err, gradmesh.ErrInvalid) || !strings.Contains(err.Error(), word) {
			t.Errorf("got error %v, want one with %q", err, word)
		}
	}
}

func TestOnlyTheServersNeedTheRule(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	// These constants are exact in any type, so the formula has the same bits.
	plain := open(t)
	must(0, declare(ctx, plain, optim.Config{Formula: "w -= lr*sign(0.75*m + 0.25*g); m = 0.875*m + 0.125*g", State: map[string]float64{"m": 0}}))
	must(0, train(ctx, plain, 0, 8))

	config := optim.Config{Rule: "lion", Constants: map[string]float64{"beta1": 0.75, "beta2": 0.875}}
	first := open(t, start(t), start(t))
	must(0, errors.Join(declare(ctx, first, config), train(ctx, first, 0, 4), declare(ctx, first, config)))
	halfway := must(first.Save(ctx, dir, nil))
	if err := declare(ctx, first, optim.Config{Rule: "lion"}); !errors.Is(err, gradmesh.ErrConflict) || !strings.Contains(err.Error(), "beta2: 0.99}") {
		t.Errorf("declaring it with the default constants gave %v", err)
	}
	second := open(t, start(t))
	must(second.Load(ctx, dir))
	must(0, train(ctx, second, 4, 8))
	if got, want := must(second.Digest(ctx)), must(plain.Digest(ctx)); got != want {
		t.Errorf("the digest is %s, and the formula's %s", got, want)
	}

	// Without the rule, a model can be read but not trained.
	stock := must(pserver.Listen("127.0.0.1:0", pserver.Options{Token: token}))
	t.Cleanup(func() { must(0, stock.Close()) })
	for _, target := range []string{"", stock.Addr()} {
		c := open(t, target)
		wantError(t, declare(ctx, c, config), target, `rule is "lion"`, "registered")
		must(c.Load(ctx, dir))
		wantError(t, train(ctx, c, 4, 5), target, `rule is "lion"`)
		if must(c.Digest(ctx)) != halfway.Digest || must(gradmesh.Inspect(dir)).Digest != halfway.Digest {
			t.Errorf("on %q the model reads differently", target)
		}
	}
}

func TestWhatTheClientCannotCheckIsRefusedByName(t *testing.T) {
	ctx, address := t.Context(), start(t)
	c := open(t, address)
	wantError(t, declare(ctx, c, optim.Config{Rule: "lion", Constants: map[string]float64{"beta": 1}}), address, `no constant "beta"; it has [beta1 beta2]`)
	_, err := c.Table(ctx, "t", gradmesh.TableSpec{Dim: 1, Optimizer: optim.Config{Rule: "lion"}})
	wantError(t, err, "must set idle")

	local := must(gradmesh.Open(ctx, address, gradmesh.Options{Token: token, ExchangeEvery: 2}))
	wantError(t, declare(ctx, local, optim.Config{Rule: "lion"}), "local steps", `"lion"`)
	must(0, local.Close())

	stock := must(pserver.Listen("127.0.0.1:0", pserver.Options{Token: token}))
	t.Cleanup(func() { must(0, stock.Close()) })
	wantError(t, declare(ctx, open(t, start(t), stock.Addr()), optim.Config{Rule: "lion"}), stock.Addr(), `"lion"`)
}

func TestItIsARealServer(t *testing.T) {
	if _, err := gradmesh.Open(t.Context(), start(t), gradmesh.Options{Token: "not " + token}); !errors.Is(err, gradmesh.ErrDenied) {
		t.Errorf("a wrong token gave %v", err)
	}
	for args, want := range map[string]int{"--help": 0, "--nope": 2, "3000": 2, "--threads 0": 2, "--max-memory lots": 2, "--tls-cert x": 2} {
		cmd := server(t, strings.Fields(args)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want || len(out) == 0 {
			t.Errorf("%s: %v, want %d:\n%s", args, cmd.ProcessState, want, out)
		}
	}
}
