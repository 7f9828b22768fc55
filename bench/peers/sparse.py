"""The sparse workload, for any peer: what bench/client does to Gradmesh.

A peer's script is its server when given no address, and else its client, which prints rows a second.
"""

import argparse
import fcntl
import socket
import struct
import time
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

IDs = NDArray[np.int64]
Rows = NDArray[np.float32]

DIM, RATE, EPS = 16, 0.05, 1e-10
CHUNK = 50_000  # rows in a call, while filling and checking
SERVER = "127.0.0.1:2222"  # nobody else is in the namespace


class Table(Protocol):
    """Rows on the server, under Adagrad. They start at zero."""

    def step(self, ids: IDs, grads: Rows) -> Rows:
        """Pull rows, push their gradients once those have arrived, and return the rows once the push is applied."""


def require_loopback_only() -> None:
    """The peers listen on every interface, and run what they are sent."""
    get_flags, up, loopback = 0x8913, 0x1, 0x8
    with socket.socket() as s:
        for _, name in socket.if_nameindex():
            flags = struct.unpack_from("16xH", fcntl.ioctl(s, get_flags, struct.pack("40s", name.encode())))[0]
            if flags & (up | loopback) == up:
                raise SystemExit(f"interface {name} is up; this runs only in a network namespace, as under make bench")


def announce() -> None:
    print("listening on", SERVER, flush=True)


def read_steps(path: str) -> list[IDs]:
    rest, steps = np.fromfile(path, "<i8"), []
    while len(rest):
        steps.append(rest[1 : 1 + rest[0]].copy())
        rest = rest[1 + rest[0] :]
    return steps


def measure(table: Table, rows: int, path: str) -> float:
    steps = read_steps(path)
    chunks = [np.arange(first, min(first + CHUNK, rows)) for first in range(0, rows, CHUNK)]
    signs = np.resize(np.array([1, -1], np.float32), DIM)
    grads = np.tile(signs, (max(len(ids) for ids in chunks + steps), 1))
    warmup = len(steps) // 10
    for ids in chunks + steps[:warmup]:
        table.step(ids, grads[: len(ids)])
    began = time.perf_counter()
    for ids in steps[warmup:]:
        table.step(ids, grads[: len(ids)])
    seconds = time.perf_counter() - began

    # A row's n-th step under a constant gradient is RATE/√n long.
    distance = RATE * np.cumsum(np.arange(1, len(steps) + 2) ** -0.5)
    repeats = np.bincount(np.concatenate(steps), minlength=rows)
    for ids in chunks:
        got = table.step(ids, grads[: len(ids)])
        if not np.allclose(got, -np.outer(distance[repeats[ids]], signs), rtol=0, atol=1e-4):
            raise SystemExit(f"wrong values among the rows from {ids[0]}")
    return sum(len(ids) for ids in steps[warmup:]) / seconds


def parser(description: str) -> argparse.ArgumentParser:
    p = argparse.ArgumentParser(description=description)
    p.add_argument("address", nargs="?")
    p.add_argument("--rows", type=int, required=True)
    p.add_argument("--ids", required=True, help="the file of each step's ids")
    return p
