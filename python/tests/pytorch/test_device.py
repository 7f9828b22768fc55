"""Staging through host memory, on a simulated accelerator."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from twins import assert_agree, batch_of, plain_net, plain_optimizer, remote_net, remote_optimizer, train, values

import gradmesh.torch

HOST, DEVICE = torch.device("cpu"), torch.device("meta")


class Accelerator(TorchDispatchMode):
    """Gives "meta" tensors memory of their own. As on a GPU, NumPy cannot read it, and only copies mix it with the host's."""

    def __init__(self):
        super().__init__()
        self.memory, self.handles = {}, {}  # host storage by device storage, and the other way

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        devices = {t.device for t in tensors if t.dim() or t.is_meta}
        if len(devices) > 1 and op is not torch.ops.aten.copy_.default:
            raise RuntimeError(f"{op} has tensors on two devices")
        to = kwargs.get("device") or (DEVICE if DEVICE in devices else HOST)
        host_args, host_kwargs = tree_map_only(torch.Tensor, self.behind, (args, kwargs))
        if to == DEVICE and kwargs.get("device"):
            host_kwargs["device"] = HOST
        result = op(*host_args, **host_kwargs)
        if op._schema.is_mutable:
            return None if result is None else args[0]
        return tree_map_only(torch.Tensor, self.handle, result) if to == DEVICE else result

    def behind(self, t):
        return self.view(self.memory[t.untyped_storage()._cdata], t) if t.is_meta else t

    def handle(self, t):
        host = t.untyped_storage()
        device = self.handles.setdefault(host._cdata, torch.UntypedStorage(host.nbytes(), device=DEVICE))
        self.memory[device._cdata] = host
        return self.view(device, t)

    @staticmethod
    def view(storage, like):
        return torch.empty(0, dtype=like.dtype, device=storage.device).set_(
            storage, like.storage_offset(), like.shape, like.stride()
        )


def test_the_simulation_is_as_strict_as_a_gpu():
    with Accelerator():
        t = torch.ones(2).to(DEVICE)
        assert (t + t).cpu().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            t + torch.ones(2)
        with pytest.raises(TypeError):
            t.numpy()


@pytest.mark.parametrize("ids_on", [HOST, DEVICE])
@pytest.mark.parametrize("overlap", [False, True])
def test_a_model_on_a_device_trains_as_on_the_host(session, ids_on, overlap):
    with Accelerator():
        with DEVICE:
            net = remote_net()
        assert all(p.is_meta for p in net.parameters())
        first = tree_map_only(torch.Tensor, torch.Tensor.cpu, values(net))
        optimizer = remote_optimizer(net.parameters(), "Adam", overlap=overlap)
        for step in range(6):
            ids, labels = batch_of(step)
            gradmesh.torch.prefetch((net.tags, ids[:, 2:].to(ids_on) * net.spread))
            optimizer.zero_grad()
            net((ids.to(ids_on), labels.to(DEVICE))).backward()
            optimizer.step()
            net.out.bias.data.mul_(0.5)
        last = tree_map_only(torch.Tensor, torch.Tensor.cpu, values(net))
    plain = plain_net(first)
    optimizer = plain_optimizer(plain.parameters(), "Adam")
    for step in range(6):
        train(plain, optimizer, [step])
        plain.out.bias.data.mul_(0.5)
    assert_agree(last, values(plain))
