"""Write ranking.json: the three ranking losses and their gradients, in PyTorch.

Run `make fixtures` from the repository's root.
"""

import json
from itertools import pairwise
from pathlib import Path

import torch
from torch.nn import functional

DIM, SCALE = 3, 1.5
LANES = [0, 9, 9, 10, 20]
GROUPS = [0] * 6 + [1] * 3 + [2] + [3] * 2 + [4] * 8


def numbers(t: torch.Tensor) -> list[float]:
    return [float(f"{x:.9g}") for x in t.detach().flatten().tolist()]


def groups(left: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    loss = torch.zeros((), dtype=torch.double)
    for group in sorted(set(GROUPS)):
        rows = torch.tensor(GROUPS) == group
        s, y, w = left[rows, 0], labels[rows], weights[rows]
        pairs = (y[:, None] > y[None, :]) * torch.outer(w, w)
        if pairs.sum() > 0:
            loss = loss - w.sum() * (pairs * functional.logsigmoid(s[:, None] - s[None, :])).sum() / pairs.sum()
    return loss


def towers(left: torch.Tensor, right: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    each = [
        functional.cross_entropy(SCALE * left[a:b] @ right[a:b].T, torch.arange(b - a), reduction="none")
        for a, b in pairwise(LANES)
        if a < b
    ]
    return (torch.cat(each) * weights * (labels > 0)).sum()


def case(kind: str) -> dict[str, object]:
    n = len(GROUPS)
    left, right = (torch.randn(n, DIM if kind == "towers" else 1).double() for _ in range(2))
    left[0], left[2] = 40, left[1]  # far out on the logistic curve, and a tie
    weights = (0.5 + torch.rand(n)).double()
    weights[3] = 0
    labels = torch.randint(-1, 3, (n,)).double()
    labels[6:9] = 2  # a group with no pair
    left.requires_grad_()
    right.requires_grad_()
    if kind == "groups":
        loss = groups(left, labels, weights)
    elif kind == "towers":
        loss = towers(left, right, labels, weights)
    else:
        labels = (labels + 1) / 3
        loss = functional.binary_cross_entropy_with_logits((left - right)[:, 0], labels, weights, reduction="sum")
    tables = {"left": left} if kind == "groups" else {"left": left, "right": right}
    grads = torch.autograd.grad(loss, list(tables.values()))
    return {
        "labels": numbers(labels),
        "weights": numbers(weights),
        "loss": loss.item(),
        "values": {name: numbers(t) for name, t in tables.items()},
        "grads": {name: numbers(g) for name, g in zip(tables, grads, strict=True)},
    }


def main() -> None:
    torch.manual_seed(1)
    cases = {kind: case(kind) for kind in ("groups", "pairs", "towers")}
    fixture = {"torch": torch.__version__, "lanes": LANES, "groups": GROUPS, "cases": cases}
    Path(__file__).with_name("ranking.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
