"""Write sequences.json: the outputs and gradients of PyTorch's sequence layers.

Run `make fixtures` from the repository's root.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import rnn

# The widths reach both the vector kernels and their tails.
LENGTHS, IDS, DIM, UNITS = (3, 0, 7, 1, 3, 5, 0), 8, 10, 9
POOLS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0).values,
    "last": lambda rows: rows[-1],
}

Tensors = dict[str, torch.Tensor]
# Takes the sequences that have ids, and returns the layer's parameters and, by pool, an output for each.
Layer = Callable[[list[torch.Tensor]], tuple[Tensors, Tensors]]


def numbers(t: torch.Tensor) -> list[float]:
    return [float(f"{x:.6g}") for x in t.detach().flatten().tolist()]


def draw(*shape: int) -> torch.Tensor:
    return (torch.randint(-50, 51, shape, dtype=torch.float64) / 100).requires_grad_()


def pooled(sequences: list[torch.Tensor]) -> Tensors:
    return {name: torch.stack([pool(rows) for rows in sequences]) for name, pool in POOLS.items()}


def recurrence(kind: str, units: int, reverse: bool, activation: str = "tanh") -> Layer:
    def run(sequences: list[torch.Tensor]) -> tuple[Tensors, Tensors]:
        width, cols = units or DIM, (units or DIM) * (3 if kind == "gru" else 1)
        params = {"weight": draw(width, cols), "bias": draw(cols)}
        if units:
            params["input_weight"] = draw(DIM, cols)
        if kind == "gru":
            params["input_bias"] = draw(cols)
            module = nn.GRU(DIM, width, bidirectional=True).double()
        else:
            module = nn.RNN(DIM, width, nonlinearity=activation, bidirectional=True).double()
        theirs = {
            "weight_ih_l0": params.get("input_weight", torch.eye(DIM).double()).T,
            "bias_ih_l0": params.get("input_bias", torch.zeros(cols).double()),
            "weight_hh_l0": params["weight"].T,
            "bias_hh_l0": params["bias"],
        }
        theirs |= {f"{name}_reverse": t for name, t in theirs.items()}
        packed, final = torch.func.functional_call(module, theirs, (rnn.pack_sequence(sequences, enforce_sorted=False),))
        outputs = pooled([rows.chunk(2, dim=1)[reverse] for rows in rnn.unpack_sequence(packed)])
        return params, outputs | {"last": final[int(reverse)], "none": outputs["last"]}

    return run


def attention(queries: torch.Tensor | None, scale: float | None) -> Layer:
    def run(sequences: list[torch.Tensor]) -> tuple[Tensors, Tensors]:
        params = {"query": draw(DIM)} if queries is None else {}
        each = params["query"].expand(len(sequences), DIM) if queries is None else queries
        attend = nn.functional.scaled_dot_product_attention
        return params, {"": torch.cat([attend(q[None], x, x, scale=scale) for q, x in zip(each, sequences, strict=True)])}

    return run


def main() -> None:
    torch.manual_seed(1)
    table, labels = draw(IDS, DIM), draw(len(LENGTHS)).detach()
    ids, candidates = [torch.randint(IDS, (n,)) for n in LENGTHS], torch.randint(IDS, (len(LENGTHS),))
    filled = torch.tensor([i for i, n in enumerate(LENGTHS) if n])
    layers: dict[str, Layer] = {
        "type: pool, inputs: [x]": lambda sequences: ({}, pooled(sequences)),
        "type: attention, inputs: [x]": attention(None, None),
        "type: attention, inputs: [x, candidate], scale: 3": attention(table[candidates[filled]], 3),
        f"type: recurrent, inputs: [x], units: {UNITS}, activation: relu": recurrence("recurrent", UNITS, False, "relu"),
    }
    for (kind, units), reverse in itertools.product([("recurrent", 0), ("gru", UNITS)], [False, True]):
        layers[f"type: {kind}, inputs: [x], units: {units}, reverse: {json.dumps(reverse)}"] = recurrence(kind, units, reverse)

    cases = []
    for keys, layer in layers.items():
        own, outputs = layer([table[ids[i]] for i in filled])
        width = next(iter(outputs.values())).shape[1]
        params = {f"layer.{name}": t for name, t in own.items()} | {"table": table, "out.weight": draw(width)}
        pools = {}
        for pool, output in outputs.items():
            vectors = torch.zeros(len(LENGTHS), width).double().index_copy(0, filled, output)
            loss = nn.functional.mse_loss(vectors @ params["out.weight"], labels, reduction="sum")
            grads = torch.autograd.grad(loss, list(params.values()), retain_graph=True)
            pools[pool] = {"outputs": numbers(vectors), "grads": {k: numbers(g) for k, g in zip(params, grads, strict=True)}}
        cases.append({"keys": keys, "params": {name: numbers(t) for name, t in params.items()}, "pools": pools})
    fixture = {
        "torch": torch.__version__,
        "dim": DIM,
        "sequences": [row.tolist() for row in ids],
        "candidates": candidates.tolist(),
        "labels": numbers(labels),
        "cases": cases,
    }
    Path(__file__).with_name("sequences.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
