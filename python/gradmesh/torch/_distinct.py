"""From ids that repeat to distinct ones, and back."""

import torch
from torch.nn import functional


class Distinct:
    """The distinct values of some ids, in order and on the host, and each id's place among them, on a device."""

    def __init__(self, ids: torch.Tensor, device: torch.device) -> None:
        ordered, order = ids.sort(stable=True)
        distinct, runs, counts = torch.unique_consecutive(ordered, return_inverse=True, return_counts=True)
        self.ids: torch.Tensor = distinct.cpu()
        self.places = torch.empty_like(runs).scatter_(0, order, runs).to(device)
        self.counts: torch.Tensor = counts.to(device)
        self._order = order.to(device)

    def sum(self, rows: torch.Tensor) -> torch.Tensor:
        """Adds up the rows of each distinct id. As bags, that is far faster than index_add, and needs no atomics on a GPU."""
        return functional.embedding_bag(self._order, rows.contiguous(), self.counts.cumsum(0) - self.counts, mode="sum")
