"""Classify Fashion-MNIST in PyTorch, with the parameters and Adam's state kept by Gradmesh."""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

import gradmesh
import gradmesh.torch

BATCH, EPOCHS, VALIDATION = 256, 5, 5000


def read(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images and the labels of "train" or "t10k"."""
    pixels = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return torch.tensor(pixels).view(-1, 784) / 127.5 - 1, torch.tensor(labels).long()


@torch.no_grad()
def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    return float((model(images).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the folder of the four .gz files")
    args = parser.parse_args()
    images, labels = read(args.data, "train")
    validation = images[-VALIDATION:], labels[-VALIDATION:]
    examples = len(images) - VALIDATION

    session = gradmesh.torch.connect()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = gradmesh.torch.RemoteOptimizer(model.named_parameters(), gradmesh.Adam())
    steps = EPOCHS * math.ceil(examples / BATCH)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps, cycle_momentum=False)

    for epoch in range(1, EPOCHS + 1):
        model.train()
        for batch in torch.randperm(examples).split(BATCH):
            mine = batch[session.rank :: session.workers]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[mine]), labels[mine]).backward()
            optimizer.step()
            scheduler.step()
        if session.rank == 0:
            print(f"epoch {epoch}: validation accuracy {accuracy(model, *validation):.4f}")
    if session.rank == 0:
        print(f"test accuracy {accuracy(model, *read(args.data, 't10k')):.4f}")


if __name__ == "__main__":
    main()
