package optim_test

import (
	"encoding/json"
	"testing"

	"github.com/gradmesh/gradmesh/optim"
)

type numbers = map[string]float64

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// asFormula spells out a built-in rule, and keeps its other settings.
func asFormula(c optim.Config) optim.Config {
	f := optim.Config{
		LR: c.LR, L1: c.L1, L2: c.L2, L2PerOccurrence: c.L2PerOccurrence, Decay: c.Decay,
		ClipValue: c.ClipValue, ClipRowNorm: c.ClipRowNorm, Schedule: c.Schedule,
	}
	switch c.Rule {
	case optim.SGD:
		f.Formula = "m = mu*m + where(t == 1, 1, 1 - tau)*g; w -= lr*where(nesterov, g + mu*m, m)"
		f.Constants = numbers{"mu": *c.Momentum, "tau": *c.Dampening, "nesterov": oneIf(*c.Nesterov)}
	case optim.Adagrad:
		f.Formula = "sum += g^2; w -= lr/(1 + (t - 1)*fade) * g/(sqrt(sum) + eps)"
		f.Constants, f.State = numbers{"fade": *c.LRDecay, "eps": *c.Eps}, numbers{"sum": *c.InitialAccumulatorValue}
	case optim.Adadelta:
		f.Formula = "v = rho*v + (1 - rho)*g*g; d = g*sqrt(u + eps)/sqrt(v + eps); u = rho*u + (1 - rho)*d*d; w -= lr*d"
		f.Constants, f.State = numbers{"rho": *c.Rho, "eps": *c.Eps}, numbers{"u": 0}
	case optim.RMSProp:
		f.Formula = "v = a*v + (1 - a)*g*g; avg = a*avg + (1 - a)*g; m = mu*m + g/(sqrt(v - centered*avg^2) + eps); w -= lr*m"
		f.Constants = numbers{"a": *c.Alpha, "mu": *c.Momentum, "centered": oneIf(*c.Centered), "eps": *c.Eps}
	case optim.Adam:
		f.Formula = `m = b1*m + (1 - b1)*g;  v = b2*v + (1 - b2)*g^2;  peak = max(amsgrad*peak, v)
			w = w - lr * (m/(1 - b1^t)) / (sqrt(peak/(1 - b2^t)) + eps)`
		f.Constants = numbers{"b1": c.Betas[0], "b2": c.Betas[1], "amsgrad": oneIf(*c.AMSGrad), "eps": *c.Eps}
	case optim.Adamax:
		f.Formula = "m = b1*m + (1 - b1)*g; u = max(b2*u, abs(g) + eps); w -= lr/(1 - b1^t) * m/u"
		f.Constants = numbers{"b1": c.Betas[0], "b2": c.Betas[1], "eps": *c.Eps}
	}
	return f
}

func TestFormulasAgreeWithPyTorchAndTheBuiltInRules(t *testing.T) {
	f := readFixture(t)
	for _, c := range f.Cases {
		t.Run(string(c.Config), func(t *testing.T) {
			var builtIn optim.Config
			err := json.Unmarshal(c.Config, &builtIn)
			if err == nil {
				builtIn, err = builtIn.Resolve()
			}
			if err != nil {
				t.Fatal(err)
			}
			written := asFormula(builtIn)
			wantCloseIn[float32](t, f, written, c.Float32, tolerance32)
			wantCloseIn[float64](t, f, written, c.Float64, tolerance64)
			if builtIn.Rule == optim.Adam {
				wantCloseIn[float32](t, f, written, convert[float64](stepped[float32](t, f, builtIn)), 1e-6)
			}
		})
	}
}

func TestFormulasGiveWhatOnlyPyTorchHasBuiltIn(t *testing.T) {
	const moments = "m = 0.9*m + 0.1*g;  v = 0.999*v + 0.001*g^2\n"
	f := readFixture(t)
	for name, c := range map[string]optim.Config{
		"nadam": {State: numbers{"product": 1}, Formula: moments + `
			mu = 0.9*(1 - 0.5*0.96^(0.004*t));  next = 0.9*(1 - 0.5*0.96^(0.004*(t + 1)))
			product *= mu
			w -= lr*(next*m/(1 - product*next) + (1 - mu)*g/(1 - product)) / (sqrt(v/(1 - 0.999^t)) + 1e-8)`},
		"radam": {Formula: moments + `
			most = 2/(1 - 0.999) - 1;  rho = most - 2*t*0.999^t/(1 - 0.999^t)
			r = sqrt((rho - 4)*(rho - 2)*most / ((most - 4)*(most - 2)*rho))  # NaN at first
			w -= lr*m/(1 - 0.9^t) * where(rho > 5, r*sqrt(1 - 0.999^t)/(sqrt(v) + 1e-8), 1)`},
		"rprop": {State: numbers{"last": 0, "size": 1}, Formula: `
			size = clip(size*where(g*last > 0, 1.2, where(g*last < 0, 0.5, 1)), 1e-6/lr, 50/lr)
			last = where(g*last < 0, 0, g)
			w -= lr*size*sign(last)`},
	} {
		t.Run(name, func(t *testing.T) {
			c.LR = new(0.05)
			wantCloseIn[float32](t, f, c, f.Others[name], tolerance32)
			wantCloseIn[float64](t, f, c, f.Others[name], 1e-9) // RAdam's rho loses digits
		})
	}
}

func TestReductionsGiveRowwiseAdagrad(t *testing.T) {
	f := readFixture(t)
	builtIn := optim.Config{Rule: optim.RowwiseAdagrad, LR: new(0.3), InitialAccumulatorValue: new(0.2), Eps: new(0.01)}
	written := optim.Config{Formula: "s += mean(g^2); w -= lr*g/(sqrt(s) + 0.01)", LR: new(0.3), State: numbers{"s": 0.2}}
	f.wantClose(t, written, stepped[float64](t, f, builtIn))
	if written.MovesIdleRows() {
		t.Error("it would make an unbounded table choose between replay and skip")
	}
}
