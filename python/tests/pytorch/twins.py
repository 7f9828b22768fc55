"""A small model on Gradmesh, and its twin in plain PyTorch."""

import torch
from torch import nn

import gradmesh
import gradmesh.torch

ROWS, DIM = 30, 4

RULES = {
    "SGD": {"lr": 0.05, "momentum": 0.9},
    "Adagrad": {"lr": 0.05},
    "Adam": {"lr": 0.01},
}


class Net(nn.Module):
    """It uses one table twice. Ids are multiplied by `spread`, to be far apart in an unbounded table."""

    def __init__(self, words, tags, spread=1):
        super().__init__()
        self.words, self.tags, self.spread = words, tags, spread
        self.hidden, self.out, self.extra = nn.Linear(3 * DIM, 8), nn.Linear(8, 1), nn.Linear(8, 1)

    def forward(self, batch, extra=True, tags=True):
        ids = batch[0] * self.spread
        pair = [self.words(ids[:, 0]), self.words(ids[:, 1])]
        hidden = self.hidden(torch.cat([*pair, self.tags(ids[:, 2:]) if tags else pair[0]], 1)).tanh()
        scores = self.out(hidden) + self.extra(hidden) if extra else self.out(hidden)
        return (scores.squeeze(1) - batch[1]).square().mean()


def remote_net(session=None):
    words = gradmesh.torch.Embedding(None, DIM, idle="replay", session=session)
    return Net(words, gradmesh.torch.EmbeddingBag(None, DIM, idle="replay", session=session), spread=-(2**58) + 7)


@torch.no_grad()
def values(net):
    """Returns all that a net has learnt, under the names of a plain one's state_dict."""
    ids = torch.arange(ROWS, device=net.out.weight.device) * net.spread
    dense = {name: p.clone() for name, p in net.named_parameters() if not name.startswith(("words", "tags"))}
    return {**dense, "words.weight": net.words(ids), "tags.weight": net.tags(ids[:, None])}


def plain_net(first):
    net = Net(nn.Embedding(ROWS, DIM), nn.EmbeddingBag(ROWS, DIM))
    net.load_state_dict(first)
    return net


def batch_of(step, size=12):
    generator = torch.Generator().manual_seed(step)
    ids = torch.randint(ROWS, (size, 5), generator=generator)
    return ids, (ids[:, 0] % 3 - ids[:, 2] % 2).float()


def part(batch, rows):
    return tuple(t[rows] for t in batch)


def plain_optimizer(params, rule):
    return getattr(torch.optim, rule)(params, **RULES[rule])


def remote_optimizer(params, rule, **options):
    return gradmesh.torch.RemoteOptimizer(params, getattr(gradmesh, rule)(**RULES[rule]), **options)


def train(net, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        net(batch_of(step)).backward()
        optimizer.step()


def assert_agree(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
