package optim_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gradmesh/gradmesh/optim"
)

// heavyBall is SGD with momentum, and prepares something in Init.
type heavyBall struct {
	Momentum float64
	keep     float32
}

func (h *heavyBall) Init() (optim.Traits, error) {
	if h.keep = float32(h.Momentum); h.Momentum >= 1 {
		return optim.Traits{}, errors.New("momentum must be below 1")
	}
	return optim.Traits{State: []optim.State{{Name: "m"}}, KeepsIdleRows: h.Momentum == 0.25}, nil
}

func (h *heavyBall) Update(s optim.Span) {
	for i, g := range s.Grad {
		s.State[0][i] = float32(h.keep*s.State[0][i]) + g
		s.Values[i] -= float32(float32(s.Rate) * s.State[0][i])
	}
}

// described is a rule that only has traits.
type described func() optim.Traits

func (d described) Init() (optim.Traits, error) { return d(), nil }
func (described) Update(optim.Span)             {}

func init() {
	optim.Register("heavy_ball", &heavyBall{Momentum: 0.9})
	optim.Register("twice", described(func() optim.Traits { return optim.Traits{State: []optim.State{{Name: "m"}, {Name: "m"}}} }))
	optim.Register("greedy", described(func() optim.Traits { return optim.Traits{State: make([]optim.State, 16)} }))
	optim.Register("broken", described(func() optim.Traits { panic("no traits") }))
}

func TestAnUpdaterTakesEverySharedSetting(t *testing.T) {
	f := readFixture(t)
	c := optim.Config{
		LR: new(0.1), L1: 0.01, L2: 0.02, L2PerOccurrence: 0.03, Decay: 0.04, ClipValue: 1, ClipRowNorm: 1.5,
		Schedule: &optim.Schedule{Kind: optim.Cosine, WarmupSteps: 3, Steps: 20},
	}
	for _, momentum := range []float64{0.5, 0.9} {
		builtIn, own := c, c
		builtIn.Rule, builtIn.Momentum, own.Rule = optim.SGD, &momentum, "heavy_ball"
		if momentum != 0.9 {
			own.Constants = numbers{"momentum": momentum}
		}
		wantCloseIn[float32](t, f, own, convert[float64](stepped[float32](t, f, builtIn)), 0)
	}
}

func TestFaultyUpdatersAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{rule: heavy_ball, constants: {keep: 0.5}}`:      `rule heavy_ball has no constant "keep"; it has [momentum]`,
		`{rule: heavy_ball, constants: {momentum: .nan}}`: "momentum is NaN",
		`{rule: heavy_ball, constants: {momentum: 1}}`:    "rule heavy_ball: momentum must be below 1",
		`{rule: heavy_ball, constants: {momentum: 0.25}}`: "says KeepsIdleRows, but changed a row",
		`{rule: heavy_ball, momentum: 0.5}`:               "rule heavy_ball has no argument momentum",
		`{rule: heavy_ball, state: {m: 1}}`:               "rule heavy_ball has no argument state",
		`{rule: heavyball}`:                               "heavy_ball",
		`{rule: twice}`:                                   `state is named "m"`,
		`{rule: greedy}`:                                  "the most is 15",
		`{rule: broken}`:                                  "rule broken panicked: no traits",
	} {
		if _, err := resolveText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want %q", text, err, want)
		}
	}
}

// That is what a saved model meets when the rule's code has been edited.
func TestAnUpdaterWhoseStateHasChangedIsNotUsed(t *testing.T) {
	c, _ := optim.Config{Rule: "heavy_ball"}.Resolve()
	c.Traits.Defaults["momentum"] = 0.8
	if _, err := c.Updater(); err != nil {
		t.Errorf("another default: %v", err)
	}
	c.Traits.State[0].PerRow, c.Traits.NeedsRows = true, true
	if again, err := c.Resolve(); err != nil || !reflect.DeepEqual(again, c) {
		t.Errorf("it resolves to %+v, with error %v", again, err)
	}
	if _, err := c.Updater(); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("other state: got error %v", err)
	}
}

func TestRegisterRefusesBadNames(t *testing.T) {
	for name, want := range map[optim.Rule]string{
		"adam": "already", "formula": "already", "sum": "already", "heavy_ball": "already", "": "not a name", "a b": "not a name", "fine": "nil",
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "optim: ") || !strings.Contains(got, want) {
					t.Errorf("%q: got panic %q, want %q", name, got, want)
				}
			}()
			optim.Register(name, (*heavyBall)(nil))
		}()
	}
}
