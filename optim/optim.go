// Package optim describes how a parameter changes at each step: its update
// rule, penalties, clipping and rate schedule. It holds no values and no state.
//
// Rules take PyTorch's formulas, argument names and defaults wherever PyTorch
// has the rule:
//
//	optim.New(optim.Adagrad, 0.05)
//	optim.Config{Rule: optim.SGD, LR: new(0.1), Momentum: new(0.9), L2: 1e-4}
//
// A rule of your own is a formula, or an Updater:
//
//	optim.Config{Formula: "m = 0.9*m + g; w = w - lr*sign(m)", LR: new(1e-3)}
package optim

// A Rule names an update rule.
type Rule string

// The rules that learn from gradients.
const (
	SGD            Rule = "sgd"
	Adagrad        Rule = "adagrad"
	RowwiseAdagrad Rule = "rowwise_adagrad" // one accumulator for a whole row
	Adadelta       Rule = "adadelta"
	RMSProp        Rule = "rmsprop"
	Adam           Rule = "adam"
	Adamax         Rule = "adamax"
	FTRL           Rule = "ftrl"
	Formula        Rule = "formula" // the one that Config.Formula spells out
)

// The rules that take pushes as they are, not as gradients. They have no rate,
// no state, and no setting but Frozen, and are the only ones for integers.
const (
	Sum    Rule = "sum"    // the value becomes the step's sum: an all-reduce
	Add    Rule = "add"    // the step's sum is added to the value
	Assign Rule = "assign" // the value becomes the step's last push
)

// Learns reports whether the rule takes pushes as gradients.
func (r Rule) Learns() bool { return r != Sum && r != Add && r != Assign }

// A Config is one parameter's update rule with its settings, as it stands in
// job files and manifests. A nil argument takes the rule's default; setting one
// that the rule lacks is an error.
type Config struct {
	// Rule may be left out only if Formula or Frozen is set.
	Rule Rule     `json:"rule,omitempty" yaml:"rule,omitempty"`
	LR   *float64 `json:"lr,omitempty" yaml:"lr,omitempty"`

	Momentum                *float64  `json:"momentum,omitempty" yaml:"momentum,omitempty"`                                   // sgd, rmsprop
	Dampening               *float64  `json:"dampening,omitempty" yaml:"dampening,omitempty"`                                 // sgd
	Nesterov                *bool     `json:"nesterov,omitempty" yaml:"nesterov,omitempty"`                                   // sgd
	LRDecay                 *float64  `json:"lr_decay,omitempty" yaml:"lr_decay,omitempty"`                                   // both Adagrads
	InitialAccumulatorValue *float64  `json:"initial_accumulator_value,omitempty" yaml:"initial_accumulator_value,omitempty"` // both Adagrads
	Rho                     *float64  `json:"rho,omitempty" yaml:"rho,omitempty"`                                             // adadelta
	Alpha                   *float64  `json:"alpha,omitempty" yaml:"alpha,omitempty"`                                         // rmsprop
	Centered                *bool     `json:"centered,omitempty" yaml:"centered,omitempty"`                                   // rmsprop
	Betas                   []float64 `json:"betas,omitempty" yaml:"betas,omitempty,flow"`                                    // adam, adamax: two numbers
	AMSGrad                 *bool     `json:"amsgrad,omitempty" yaml:"amsgrad,omitempty"`                                     // adam
	Beta                    *float64  `json:"beta,omitempty" yaml:"beta,omitempty"`                                           // ftrl
	Eps                     *float64  `json:"eps,omitempty" yaml:"eps,omitempty"`                                             // all but sgd and ftrl

	// Formula assigns w, the values, given g, lr, the step t and what follows.
	Formula string `json:"formula,omitempty" yaml:"formula,omitempty"`
	// Constants are the named numbers of a formula or an Updater.
	Constants map[string]float64 `json:"constants,omitempty" yaml:"constants,omitempty,flow"`
	// State names what a formula keeps from step to step, with first values. A
	// name that is read in its own first assignment is kept anyway, from 0.
	State map[string]float64 `json:"state,omitempty" yaml:"state,omitempty,flow"`
	// Whole gives a formula or an Updater all of a tensor as one row.
	Whole bool `json:"whole,omitempty" yaml:"whole,omitempty"`
	// Traits are filled in by Resolve, for a formula or an Updater. With them, a
	// program that lacks the Updater can still read the parameter.
	Traits *Traits `json:"traits,omitempty" yaml:"-"`

	// L1 and L2 add L1·sign(w) and L2·w to the gradient of every value at
	// every step. FTRL takes them into its own formula instead.
	L1 float64 `json:"l1,omitempty" yaml:"l1,omitempty"`
	L2 float64 `json:"l2,omitempty" yaml:"l2,omitempty"`
	// L2PerOccurrence adds itself times w to a row's summed gradient once for
	// each occurrence of the row in the step, so it leaves other rows alone.
	L2PerOccurrence float64 `json:"l2_per_occurrence,omitempty" yaml:"l2_per_occurrence,omitempty"`
	// Decay is decoupled weight decay, as in AdamW: w shrinks by rate·Decay
	// of itself before each step.
	Decay float64 `json:"decay,omitempty" yaml:"decay,omitempty"`
	// ClipValue bounds each element of the gradient, and then ClipRowNorm
	// bounds the Euclidean norm of each of its rows. Zero means no bound.
	ClipValue   float64 `json:"clip_value,omitempty" yaml:"clip_value,omitempty"`
	ClipRowNorm float64 `json:"clip_row_norm,omitempty" yaml:"clip_row_norm,omitempty"`
	// Frozen makes steps count but change nothing.
	Frozen bool `json:"frozen,omitempty" yaml:"frozen,omitempty"`
	// Schedule varies the rate with the step. Nil keeps it constant.
	Schedule *Schedule `json:"schedule,omitempty" yaml:"schedule,omitempty"`
}

// New returns a rule with the given rate and its other defaults.
func New(rule Rule, lr float64) Config { return Config{Rule: rule, LR: &lr} }

// MovesIdleRows reports whether a step changes the values or state of a row
// whose gradient is zero. An unbounded table with such a rule must say whether
// it replays those steps or skips them.
func (c Config) MovesIdleRows() bool {
	if c.Frozen {
		return false
	}
	penalized := c.L1 > 0 || c.L2 > 0 || c.Decay > 0
	if resolved, err := c.Resolve(); err == nil && resolved.Traits != nil {
		return penalized || !resolved.Traits.KeepsIdleRows
	}
	switch c.Rule {
	case FTRL, Sum, Add, Assign:
		return false
	case Adagrad, RowwiseAdagrad:
		return penalized
	case SGD:
		return penalized || c.Momentum != nil && *c.Momentum > 0
	default:
		return true
	}
}
