"""Train the DeepFM of peers/deepfm.py as fast as PyTorch can with its table on the CPU.

The GPU finds a batch's distinct ids, only their rows cross the bus, through
pinned memory, and all that has a fixed shape is one CUDA graph.
"""

import argparse
import time

import numpy as np
import torch
from deepfm import COUNTS, DENSE_RATE, DIM, FIELDS, RECORD, TABLE_RATE, Dense, first_rows


class Trainer:
    def __init__(self, batch: int, hidden: list[int]) -> None:
        self.table = first_rows()
        self.table_squares = torch.zeros_like(self.table)
        self.dense = Dense(hidden).cuda()
        self.adam = torch.optim.Adam(self.dense.parameters(), lr=DENSE_RATE, fused=True, capturable=True)
        # Each has room for a batch in which no id repeats.
        picks = batch * FIELDS
        self.host_rows, self.host_grads = torch.empty(2, picks, DIM + 1, pin_memory=True)
        self.host_squares = torch.empty(picks, DIM + 1)
        self.host_ids = torch.empty(picks, dtype=torch.int64, pin_memory=True)
        self.rows, self.grads = torch.zeros(2, picks, DIM + 1, device="cuda")
        self.places = torch.zeros(picks, dtype=torch.int64, device="cuda")
        self.counts = torch.zeros(batch, COUNTS, device="cuda")
        self.labels, self.loss = torch.zeros(batch, device="cuda"), torch.zeros((), device="cuda")
        self.graph: torch.cuda.CUDAGraph | None = None

    def compute(self) -> None:
        picked = self.rows.index_select(0, self.places).requires_grad_()
        self.adam.zero_grad()
        loss = self.dense(picked.view(-1, FIELDS, DIM + 1), self.counts, self.labels)
        loss.backward()
        self.adam.step()
        assert picked.grad is not None
        self.grads.zero_().index_add_(0, self.places, picked.grad)
        self.loss.copy_(loss.detach())

    def compute_graphed(self) -> None:
        if self.graph is not None:
            self.graph.replay()
            return
        self.compute()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.compute()

    def step(self, ids: torch.Tensor, counts: torch.Tensor, labels: torch.Tensor) -> float:
        distinct, places = torch.unique(ids.cuda(non_blocking=True).flatten(), return_inverse=True)
        n = len(distinct)
        host_ids = self.host_ids[:n].copy_(distinct)
        self.places.copy_(places)
        self.counts.copy_(counts, non_blocking=True)
        self.labels.copy_(labels, non_blocking=True)
        rows = torch.index_select(self.table, 0, host_ids, out=self.host_rows[:n])
        self.rows[:n].copy_(rows, non_blocking=True)
        self.compute_graphed()
        grads = self.host_grads[:n].copy_(self.grads[:n], non_blocking=True)
        squares = torch.index_select(self.table_squares, 0, host_ids, out=self.host_squares[:n])
        loss = self.loss.item()  # waits for the GPU
        self.table_squares.index_copy_(0, host_ids, squares.addcmul_(grads, grads))
        self.table.index_copy_(0, host_ids, rows.addcdiv_(grads, squares.sqrt_().add_(1e-10), value=-TABLE_RATE))
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--hidden", type=int, nargs="+", required=True)
    parser.add_argument("--device", choices=["cuda"])
    parser.add_argument("--tuned", action="store_true", required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)

    records = np.fromfile(args.examples, RECORD).reshape(-1, args.batch)
    batches = [[torch.from_numpy(b[name].copy()).pin_memory() for name in ("ids", "counts", "label")] for b in records]
    trainer = Trainer(args.batch, args.hidden)
    losses = [trainer.step(*batch) for batch in batches[: args.warmup]]
    began = time.perf_counter()
    losses += [trainer.step(*batch) for batch in batches[args.warmup :]]
    elapsed = time.perf_counter() - began
    if not losses[-1] < 0.9 * losses[0]:
        raise SystemExit(f"the loss went from {losses[0]} to {losses[-1]}")
    print((len(batches) - args.warmup) * args.batch / elapsed)


if __name__ == "__main__":
    main()
