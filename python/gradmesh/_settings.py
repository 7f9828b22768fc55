"""Update rules and first values, as the settings that the library reads. It is the library that checks them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal


@dataclass(frozen=True)
class Constant:
    """Every first value is `value`."""

    value: float = 0.0


@dataclass(frozen=True)
class Normal:
    """First values from a normal distribution. Each depends only on the client's seed, the name, the row and the column."""

    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class Uniform:
    """First values between `low` and `high`. Each depends only on the client's seed, the name, the row and the column."""

    low: float = 0.0
    high: float = 1.0


Init = Constant | Normal | Uniform


@dataclass(frozen=True)
class Schedule:
    """A factor on the rate, which climbs to 1 over `warmup_steps` and then follows a curve.

    linear and cosine go to `end_factor` in `steps`. step is gamma ** (t // steps), and exponential gamma ** t.
    """

    kind: Literal["constant", "linear", "cosine", "step", "exponential"] = "constant"
    steps: int | None = None
    warmup_steps: int | None = None
    end_factor: float | None = None
    gamma: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Optimizer:
    """An update rule with its settings. Under `frozen`, steps count but change nothing."""

    frozen: bool = False

    _rule: ClassVar[str]
    _weight_decay: ClassVar[str] = "l2"  # the library's key for it

    def __repr__(self) -> str:
        changed = (f for f in sorted(fields(self), key=lambda f: f.kw_only is True) if getattr(self, f.name) != f.default)
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in changed)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class _Learning(Optimizer):
    l1: float = 0.0
    l2_per_occurrence: float = 0.0
    clip_value: float = 0.0
    clip_row_norm: float = 0.0
    schedule: Schedule | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class _Decaying(_Learning):
    decay: float = 0.0


@dataclass(frozen=True, repr=False)
class SGD(_Decaying):
    """As `torch.optim.SGD`."""

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    _rule = "sgd"


@dataclass(frozen=True, repr=False)
class Adagrad(_Decaying):
    """As `torch.optim.Adagrad`."""

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    _rule = "adagrad"


@dataclass(frozen=True, repr=False)
class RowwiseAdagrad(Adagrad):
    """Adagrad with one accumulator for each row, which adds up the mean of the row's squared gradient."""

    _rule = "rowwise_adagrad"


@dataclass(frozen=True, repr=False)
class Adadelta(_Decaying):
    """As `torch.optim.Adadelta`."""

    lr: float = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0

    _rule = "adadelta"


@dataclass(frozen=True, repr=False)
class RMSprop(_Decaying):
    """As `torch.optim.RMSprop`."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    _rule = "rmsprop"


@dataclass(frozen=True, repr=False)
class Adam(_Decaying):
    """As `torch.optim.Adam`."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False

    _rule = "adam"


@dataclass(frozen=True, repr=False)
class AdamW(_Learning):
    """As `torch.optim.AdamW`: `weight_decay` shrinks the values, and is no part of the gradient."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False

    _rule = "adam"
    _weight_decay = "decay"


@dataclass(frozen=True, repr=False)
class Adamax(_Decaying):
    """As `torch.optim.Adamax`."""

    lr: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    _rule = "adamax"


@dataclass(frozen=True, repr=False)
class FTRL(_Learning):
    """FTRL-Proximal. `lr` is its alpha, and `l1` makes values exactly zero."""

    lr: float = 0.1
    beta: float = 1.0
    l2: float = field(default=0.0, kw_only=True)

    _rule = "ftrl"


@dataclass(frozen=True, repr=False)
class Formula(_Decaying):
    """A rule written as text, such as "m = 0.9*m + g; w = w - lr*sign(m)".

    `constants` names numbers, and `state` the first values of what lasts from step to step. `whole` makes all of a tensor
    one row. `lr` is 0.001 by default, if the formula reads it.
    """

    formula: str
    lr: float | None = None
    constants: Mapping[str, float] | None = None
    state: Mapping[str, float] | None = None
    whole: bool = False
    weight_decay: float = 0.0

    _rule = "formula"


class Sum(Optimizer):
    """The value becomes the sum of the step's pushes: an all-reduce."""

    _rule = "sum"


class Add(Optimizer):
    """The sum of the step's pushes is added to the value."""

    _rule = "add"


class Assign(Optimizer):
    """The value becomes the step's last push."""

    _rule = "assign"


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def init_settings(init: Init | None) -> dict[str, Any] | None:
    if init is None:
        return None
    if not isinstance(init, Init):
        raise TypeError(f"init is of type {type(init).__name__}; want gradmesh.Normal, Uniform or Constant")
    return {
        "kind": "normal" if isinstance(init, Normal) else "uniform" if isinstance(init, Uniform) else "constant",
        **vars(init),
    }


def optimizer_settings(optimizer: Optimizer | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(optimizer, Mapping):
        return dict(optimizer)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer is {optimizer!r:.80}; want one such as gradmesh.Adam(lr=0.001)")
    settings = given({"rule": optimizer._rule, **vars(optimizer)})
    if "weight_decay" in settings:
        settings[optimizer._weight_decay] = settings.pop("weight_decay")
    if isinstance(settings.get("schedule"), Schedule):
        settings["schedule"] = given(vars(settings["schedule"]))
    return settings
