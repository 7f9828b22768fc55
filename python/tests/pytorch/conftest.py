import gc

import pytest
import torch

import gradmesh.torch


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Every optimizer searches the heap for its modules, and need not search PyTorch's share of it."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    for variable in "GRADMESH_TARGET", "RANK", "WORLD_SIZE":
        monkeypatch.delenv(variable, raising=False)
    torch.manual_seed(0)
    # On a busy machine, PyTorch's threads spend most of their time spinning for each other.
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def session():
    """The default session, embedded."""
    with gradmesh.torch.connect() as s:
        yield s
