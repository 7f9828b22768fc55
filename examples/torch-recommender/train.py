"""Train a recommender on generated clicks, with its embeddings on Gradmesh servers."""

import argparse
import itertools
from collections.abc import Iterator

import torch
from torch import nn

import gradmesh
import gradmesh.torch

USERS, ITEMS, TAGS, TASTES = 1000, 500, 20, 4
BATCH, STEPS, DIM = 1024, 300, 16

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]  # users, items, the items' tags, clicks


def generate(batches: int, size: int, seed: int) -> Iterator[Batch]:
    """A user tends to click an item whose traits, which partly follow its three tags, suit their tastes."""
    world, draws = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    user_ids, item_ids = (torch.randint(-(2**63), 2**63 - 1, (n,), generator=world) for n in (USERS, ITEMS))  # like hashes
    tastes, own, of_tag = (torch.randn(n, TASTES, generator=world) for n in (USERS, ITEMS, TAGS))
    tags = torch.randint(TAGS, (ITEMS, 3), generator=world)
    traits = own + of_tag[tags].mean(1)
    for _ in range(batches):
        u, i = torch.randint(USERS, (size,), generator=draws), torch.randint(ITEMS, (size,), generator=draws)
        yield user_ids[u], item_ids[i], tags[i], torch.bernoulli((2 * tastes[u] * traits[i]).sum(1).sigmoid(), generator=draws)


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        small = gradmesh.Normal(std=0.1)
        self.users = gradmesh.torch.Embedding(None, DIM, name="users", init=small)
        self.items = gradmesh.torch.Embedding(None, DIM, name="items", init=small)
        self.tags = gradmesh.torch.EmbeddingBag(None, DIM, name="tags", init=small)
        self.tower = nn.Linear(2 * DIM, DIM)

    def prefetch(self, users: torch.Tensor, items: torch.Tensor, tags: torch.Tensor) -> None:
        gradmesh.torch.prefetch((self.users, users), (self.items, items), (self.tags, tags))

    def forward(self, users: torch.Tensor, items: torch.Tensor, tags: torch.Tensor) -> torch.Tensor:
        item = self.tower(torch.cat([self.items(items), self.tags(tags)], dim=1))
        scores: torch.Tensor = (self.users(users) * item).sum(1)
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder to save the model in")
    args = parser.parse_args()

    session = gradmesh.torch.connect()
    torch.manual_seed(0)
    model = Recommender()
    dense, tables = gradmesh.torch.split_parameters(model)
    optimizer = gradmesh.torch.RemoteOptimizer(
        [{"params": dense}, {"params": tables, "optimizer": gradmesh.Adagrad(lr=0.1)}], gradmesh.Adam(lr=0.01)
    )

    batches = generate(STEPS + 1, BATCH // session.workers, seed=2 + session.rank)
    for (*ids, clicks), (*next_ids, _) in itertools.pairwise(batches):
        model.prefetch(*next_ids)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(*ids), clicks).backward()
        optimizer.step()

    if session.rank == 0:
        model.eval()
        *ids, clicks = next(generate(1, 20_000, seed=1))
        print(f"accuracy on new generated clicks {((model(*ids) > 0) == clicks).float().mean():.4f}")
        if args.out:
            session.save(args.out)


if __name__ == "__main__":
    main()
