"""Record what PyTorch's optimizers and schedulers do, in pytorch.json.

`make fixtures` runs it.
"""

import json
from pathlib import Path
from typing import Any

import torch
from torch.optim import lr_scheduler

Config = dict[str, Any]

ROWS, DIM, STEPS = 3, 4, 24
CLASSES = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamax": torch.optim.Adamax,
}
# Gradmesh has these only as formulas.
OTHERS = {"nadam": torch.optim.NAdam, "radam": torch.optim.RAdam, "rprop": torch.optim.Rprop}
NOT_ARGUMENTS = {"rule", "l1", "l2", "l2_per_occurrence", "decay", "clip_value", "clip_row_norm", "schedule"}

VARIANTS: list[Config] = [
    {"rule": "sgd", "lr": 0.1, "momentum": 0.9},
    {"rule": "sgd", "lr": 0.1, "momentum": 0.8, "dampening": 0.3},
    {"rule": "sgd", "lr": 0.1, "momentum": 0.9, "nesterov": True, "l2": 0.05},
    {"rule": "sgd", "lr": 0.0},
    {"rule": "sgd", "lr": 0.1, "clip_value": 0.4},
    {"rule": "sgd", "lr": 0.1, "clip_row_norm": 1.0},
    {"rule": "sgd", "lr": 0.1, "l2_per_occurrence": 0.3, "clip_value": 0.9},
    {"rule": "adagrad", "lr": 0.1, "lr_decay": 0.2},
    {"rule": "adagrad", "lr": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01},
    {"rule": "adadelta", "lr": 0.5, "rho": 0.7, "eps": 0.001},
    {"rule": "rmsprop", "alpha": 0.8, "eps": 0.01},
    {"rule": "rmsprop", "momentum": 0.7},
    {"rule": "rmsprop", "centered": True, "alpha": 0.9},
    {"rule": "rmsprop", "centered": True, "momentum": 0.7},
    {"rule": "adam", "lr": 0.05, "betas": [0.5, 0.7], "eps": 0.01},
    {"rule": "adam", "lr": 0.05, "betas": [0.0, 0.7], "amsgrad": True},
    {"rule": "adam", "lr": 0.05, "decay": 0.3},
    {"rule": "adam", "lr": 0.05, "clip_value": 0.8, "clip_row_norm": 1.0, "l2": 0.1},
    {"rule": "adamax", "lr": 0.05, "betas": [0.5, 0.7], "eps": 0.01},
]
SCHEDULES: list[Config] = [
    {"kind": "constant", "warmup_steps": 6},
    {"kind": "linear", "steps": 15},
    {"kind": "linear", "steps": 10, "end_factor": 0.2, "warmup_steps": 4},
    {"kind": "step", "steps": 7},
    {"kind": "step", "steps": 5, "gamma": 0.5, "warmup_steps": 3},
    {"kind": "exponential", "gamma": 0.9},
    {"kind": "cosine", "steps": 24},
    {"kind": "cosine", "steps": 20, "end_factor": 0.1, "warmup_steps": 4},
]


def make_optimizer(w: torch.Tensor, config: Config) -> torch.optim.Optimizer:
    """Translate a Gradmesh config."""
    arguments = {k: v for k, v in config.items() if k not in NOT_ARGUMENTS}
    if "decay" in config:
        return torch.optim.AdamW([w], weight_decay=config["decay"], **arguments)
    if config["rule"] in OTHERS:
        return OTHERS[config["rule"]]([w], **arguments)
    return CLASSES[config["rule"]]([w], weight_decay=config.get("l2", 0), **arguments)


def make_scheduler(opt: torch.optim.Optimizer, s: Config) -> lr_scheduler.LRScheduler:
    """Translate a Gradmesh schedule."""
    end, rate = s.get("end_factor", 0.0), opt.defaults["lr"]
    curve: lr_scheduler.LRScheduler
    match s["kind"]:
        case "linear":
            curve = lr_scheduler.LinearLR(opt, 1.0, end, s["steps"])
        case "step":
            curve = lr_scheduler.StepLR(opt, s["steps"], s.get("gamma", 0.1))
        case "exponential":
            curve = lr_scheduler.ExponentialLR(opt, s["gamma"])
        case "cosine":
            curve = lr_scheduler.CosineAnnealingLR(opt, s["steps"], end * rate)
        case _:
            curve = lr_scheduler.ConstantLR(opt, 1.0)
    if n := s.get("warmup_steps"):
        warmup = lr_scheduler.LinearLR(opt, 1 / n, 1.0, n - 1)
        return lr_scheduler.SequentialLR(opt, [warmup, curve], [n])
    return curve


def run(config: Config, start: torch.Tensor, grads: torch.Tensor) -> list[float]:
    """Return the values after all steps."""
    w = start.clone().requires_grad_()
    opt = make_optimizer(w, config)
    scheduler = make_scheduler(opt, config.get("schedule", {"kind": "constant"}))
    for grad in grads:
        rows = [torch.zeros(DIM, dtype=w.dtype, requires_grad=True) for _ in grad]
        for row, g, values in zip(rows, grad, w.detach(), strict=True):
            row.grad = g + config.get("l2_per_occurrence", 0) * values
            if "clip_value" in config:
                torch.nn.utils.clip_grad_value_(row, config["clip_value"])
            if "clip_row_norm" in config:
                torch.nn.utils.clip_grad_norm_(row, config["clip_row_norm"])
        w.grad = torch.stack([row.grad for row in rows])
        (config.get("l1", 0) * w.abs().sum()).backward()
        opt.step()
        scheduler.step()
    digits = 9 if w.dtype == torch.float32 else 15
    return [float(f"{x:.{digits}g}") for x in w.detach().flatten().tolist()]


def main() -> None:
    """Write the fixture, one case to a line."""
    torch.manual_seed(0)
    start = torch.randint(-64, 65, (ROWS, DIM)) / 64
    start[0, 0] = 0
    grads = torch.randint(-100, 129, (STEPS, ROWS, DIM)) / 64
    grads *= torch.rand(STEPS, ROWS, 1) < 0.7  # some rows sit some steps out
    configs: list[dict[str, Any]] = [{"rule": rule} for rule in CLASSES]
    configs += [{"rule": rule, "lr": 0.05, "l1": 0.1, "l2": 0.2} for rule in CLASSES]
    configs += VARIANTS
    for schedule in SCHEDULES:
        configs.append({"rule": "sgd", "lr": 0.1, "schedule": schedule})
        configs.append({"rule": "adam", "lr": 0.1, "decay": 0.1, "schedule": schedule})
    cases = [
        json.dumps({"config": c, "float32": run(c, start, grads), "float64": run(c, start.double(), grads.double())})
        for c in configs
    ]
    # NAdam keeps a product in the default type.
    torch.set_default_dtype(torch.float64)
    head = {
        "torch": torch.__version__,
        "dim": DIM,
        "start": start.flatten().tolist(),
        "grads": grads.flatten(1).tolist(),
        "others": {rule: run({"rule": rule, "lr": 0.05}, start.double(), grads.double()) for rule in OTHERS},
    }
    text = json.dumps(head)[:-1] + ', "cases": [\n' + ",\n".join(cases) + "\n]}\n"
    Path(__file__).with_name("pytorch.json").write_text(text)


if __name__ == "__main__":
    main()
