package optim_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/gradmesh/gradmesh/optim"
)

func resolveText(t *testing.T, text string) (optim.Config, error) {
	var c optim.Config
	if err := yaml.UnmarshalWithOptions([]byte(text), &c, yaml.Strict()); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return c.Resolve()
}

func TestResolveNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		`{}`:                                    `rule is ""`,
		`{rule: lion}`:                          `rule is "lion"; want one of [adadelta adagrad`,
		`{rule: adam, momentum: 0}`:             "rule adam has no argument momentum",
		`{rule: sgd, betas: [0.1, 0.2]}`:        "rule sgd has no argument betas",
		`{rule: adamax, amsgrad: false}`:        "rule adamax has no argument amsgrad",
		`{rule: adam, betas: [0.9]}`:            "want two numbers",
		`{rule: adam, betas: [0.9, 1]}`:         "betas[1] is 1",
		`{rule: sgd, lr: -1}`:                   "lr is -1",
		`{rule: sgd, lr: .nan}`:                 "lr is NaN",
		`{rule: sgd, l2: .inf}`:                 "l2 is +Inf",
		`{rule: adadelta, rho: 1.5}`:            "rho is 1.5",
		`{rule: sgd, nesterov: true}`:           "nesterov needs a momentum",
		`{rule: sgd, dampening: 0.5}`:           "dampening needs a momentum",
		`{rule: ftrl, decay: 0.1}`:              "rule ftrl has no decay",
		`{rule: sum, lr: 1}`:                    "rule sum has no argument lr",
		`{rule: add, eps: 0}`:                   "rule add has no argument eps",
		`{rule: add, l2: 0.1}`:                  "rule add has no argument l2",
		`{rule: assign, clip_value: 1}`:         "rule assign has no argument clip_value",
		`{rule: sum, schedule: {}}`:             "rule sum has no rate to schedule",
		`{rule: sgd, schedule: {kind: sine}}`:   `schedule kind is "sine"`,
		`{rule: sgd, schedule: {kind: cosine}}`: "schedule cosine needs steps",
		`{rule: sgd, schedule: {steps: 5}}`:     "schedule constant has no argument steps",

		`{rule: adam, formula: "w -= g"}`:       "rule adam has no argument formula",
		`{rule: sgd, constants: {a: 1}}`:        "rule sgd has no argument constants",
		`{rule: sgd, state: {a: 1}}`:            "rule sgd has no argument state",
		`{rule: sgd, whole: true}`:              "rule sgd has no argument whole",
		`{rule: formula}`:                       "formula never assigns w",
		`{formula: "w -= lr*g", eps: 1}`:        "rule formula has no argument eps",
		`{formula: "w -= lr*g", whole: true}`:   "whole has no effect",
		`{formula: "w -= 0.1*g", lr: 0.5}`:      "never reads lr",
		`{formula: "values += g; w -= values"}`: `state is named "values"`,

		`{rule: sgd, schedule: {kind: exponential}}`:                  "schedule exponential needs gamma",
		`{rule: sgd, schedule: {kind: linear, steps: 5, gamma: 0.5}}`: "schedule linear has no argument gamma",
	} {
		if _, err := resolveText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", text, err, want)
		}
	}
}

// A resolved job file must repeat its run, so zeros must not turn into defaults.
func TestResolvedConfigSurvivesYAML(t *testing.T) {
	for _, text := range []string{
		`{rule: sgd}`, `{rule: adagrad, lr: 0, eps: 0}`, `{rule: rowwise_adagrad}`, `{rule: adadelta, rho: 0}`,
		`{rule: rmsprop}`, `{rule: adamax}`, `{rule: ftrl, beta: 0, l1: 0.0000001}`, `{frozen: true}`,
		`{rule: adam, betas: [0, 0.5], schedule: {kind: step, steps: 3, gamma: 0}}`, `{rule: sum}`, `{rule: add, frozen: true}`,
		`{formula: "m = b*m + g\nw -= lr*m", constants: {b: 0.0000001}, state: {m: 0}}`, `{formula: "w -= g/norm(g)", whole: true, constants: {}}`,
	} {
		first, err := resolveText(t, text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		written, err := yaml.Marshal(first)
		if err != nil {
			t.Fatal(err)
		}
		if second, err := resolveText(t, string(written)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%s changed on its way through\n%s(error %v)", text, written, err)
		}
	}
}

func TestResolveSharesNoMemory(t *testing.T) {
	given := optim.New(optim.Adam, 0.5)
	first, _ := given.Resolve()
	*first.LR, *first.Eps, first.Betas[0] = 7, 7, 0
	if second, err := given.Resolve(); err != nil || *second.LR != 0.5 || *second.Eps != 1e-8 || second.Betas[0] != 0.9 {
		t.Errorf("changing one result changed the next (error %v)", err)
	}
}
