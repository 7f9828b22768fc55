"""A rank under torchrun. It trains on its share of each batch, and saves its first and last values."""

import os
import sys

import torch
from torch.nn.parallel import DistributedDataParallel
from twins import RULES, batch_of, part, plain_optimizer, remote_net, remote_optimizer, values

import gradmesh.torch

session = gradmesh.torch.connect()
torch.manual_seed(session.rank)  # rank 0's values must win
batches = [part(batch_of(step), slice(session.rank, None, session.workers)) for step in range(50)]
results = {}


def run(name, net, first, forward, optimizers):
    for batch in torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1, multiprocessing_context="fork"):
        net.zero_grad()
        forward(batch).backward()
        for optimizer in optimizers:
            optimizer.step()
    results[name] = first, values(net)


for rule in RULES:
    net = remote_net()
    run(rule, net, values(net), net, [remote_optimizer(net.parameters(), rule)])

os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
torch.distributed.init_process_group("gloo")
net = remote_net()
dense, tables = gradmesh.torch.split_parameters(net)
first = values(net)
run("SGD beside DDP", net, first, DistributedDataParallel(net), [plain_optimizer(dense, "SGD"), remote_optimizer(tables, "SGD")])
torch.distributed.destroy_process_group()
torch.save(results, f"{sys.argv[1]}/{session.rank}.pt")
