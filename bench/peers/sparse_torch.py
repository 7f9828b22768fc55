"""The sparse workload on PyTorch RPC, over TCP."""

import os
import signal

import sparse
import torch
from sparse import DIM, EPS, RATE, IDs, Rows
from torch.distributed import rpc


class Stock:
    """The rows as PyTorch's documentation has them: a sparse gradient, and optim.Adagrad."""

    def __init__(self, rows: int) -> None:
        self.values = torch.zeros(rows, DIM)
        self.optimizer = torch.optim.Adagrad([self.values], lr=RATE, eps=EPS)

    def update(self, ids: torch.Tensor, grads: torch.Tensor) -> None:
        self.values.grad = torch.sparse_coo_tensor(ids[None], grads, self.values.shape, is_coalesced=True, check_invariants=False)
        self.optimizer.step()


class Tuned:
    """A hand-written sparse Adagrad."""

    def __init__(self, rows: int) -> None:
        self.values, self.sums = torch.zeros(rows, DIM), torch.zeros(rows, DIM)

    def update(self, ids: torch.Tensor, grads: torch.Tensor) -> None:
        sums = self.sums.index_select(0, ids).addcmul_(grads, grads)
        self.sums.index_copy_(0, ids, sums)
        self.values.index_add_(0, ids, grads.div_(sums.sqrt_().add_(EPS)).mul_(-RATE))


served: Stock | Tuned


def pull(ids: torch.Tensor) -> torch.Tensor:
    return served.values.index_select(0, ids)


def push(ids: torch.Tensor, grads: torch.Tensor) -> None:
    served.update(ids, grads)


class Client:
    def step(self, ids: IDs, grads: Rows) -> Rows:
        index = torch.from_numpy(ids)
        rows = rpc.rpc_sync("server", pull, (index,))
        rpc.rpc_sync("server", push, (index, torch.from_numpy(grads)))
        return rows.numpy()


def join(name: str, rank: int, address: str, channel: str) -> None:
    """Left to choose, two processes on one machine would share memory instead of using TCP."""
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"tcp://{address}", _transports=["uv"], _channels=[channel])
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def main() -> None:
    global served
    parser = sparse.parser(__doc__)
    parser.add_argument("--tuned", action="store_true", help="use the hand-written Adagrad")
    parser.add_argument("--channel", default="mpt_uv", help="mpt_uv has several connections, and basic one")
    args = parser.parse_args()
    sparse.require_loopback_only()
    if args.address is None:
        served = Tuned(args.rows) if args.tuned else Stock(args.rows)
        sparse.announce()
        join("server", 0, sparse.SERVER, args.channel)
        signal.pause()
    else:
        join("client", 1, args.address, args.channel)
        print(sparse.measure(Client(), args.rows, args.ids), flush=True)
        os._exit(0)  # shutting down would wait for the server, whose memory is still to be read


if __name__ == "__main__":
    main()
