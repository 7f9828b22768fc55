"""Write deepfm.json: 20 steps of a small DeepFM in PyTorch.

Run `make fixtures` from the repository's root.
"""

import json
from pathlib import Path

import torch
from torch import nn

STEPS, BATCH, FIELDS, IDS, NUMBERS, DIM, HIDDEN = 20, 24, 3, 7, 2, 4, (10, 6)


def numbers(t: torch.Tensor) -> list[float]:
    return [float(f"{x:.9g}") for x in t.detach().flatten().tolist()]


def main() -> None:
    torch.manual_seed(1)
    # A table's first values cannot be given one by one, so they are constants.
    tables = {"weights": torch.zeros(FIELDS * IDS, 1), "embeddings": torch.full((FIELDS * IDS, DIM), 0.125)}
    tensors = {"projected": 0.2 * torch.randn(NUMBERS, DIM)}
    widths = [(FIELDS + NUMBERS) * DIM, *HIDDEN, 1]
    for i in range(len(widths) - 1):
        tensors[f"dense{i}.weight"] = 0.4 * torch.randn(widths[i], widths[i + 1])
        tensors[f"dense{i}.bias"] = 0.1 * torch.randn(1, widths[i + 1])
    first = {name: numbers(t) for name, t in tensors.items()}
    params = {name: t.requires_grad_() for name, t in (tables | tensors).items()}
    optimizers = [torch.optim.Adagrad(tables.values(), lr=0.05), torch.optim.Adam(tensors.values(), lr=0.01)]

    steps = []
    for _ in range(STEPS):
        ids = torch.randint(IDS, (BATCH, FIELDS)) + IDS * torch.arange(FIELDS)
        x, weights = torch.randn(BATCH, NUMBERS), 0.5 + torch.rand(BATCH)
        labels = ((ids[:, 0] % 2 == 0) ^ (x[:, 0] > 1)).float()

        fields = torch.cat([params["embeddings"][ids], x.unsqueeze(2) * params["projected"]], dim=1)
        pairs = torch.triu(fields @ fields.transpose(1, 2), diagonal=1).sum((1, 2))
        deep = fields.flatten(1)
        for i in range(len(widths) - 1):
            deep = (deep.relu() if i else deep) @ params[f"dense{i}.weight"] + params[f"dense{i}.bias"]
        scores = params["weights"][ids].sum((1, 2)) + pairs + deep.squeeze(1)
        loss = nn.functional.binary_cross_entropy_with_logits(scores, labels, weights, reduction="sum") / weights.sum()

        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        steps.append(
            {
                "ids": ids.T.tolist(),
                "numbers": [numbers(column) for column in x.T],
                "labels": numbers(labels),
                "weights": numbers(weights),
                "loss": loss.item(),
            }
        )
    fixture = {"torch": torch.__version__, "first": first, "steps": steps, "last": {k: numbers(t) for k, t in params.items()}}
    Path(__file__).with_name("deepfm.json").write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
