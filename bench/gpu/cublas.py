"""Print the GFLOP/s of cuBLAS's float32 matrix product, with TF32 off."""

import argparse
import time
from collections.abc import Callable

import torch

PRODUCTS_A_ROUND, ROUNDS = 100, 20


def replayed(work: Callable[[], None]) -> Callable[[], None]:
    """Return the work as a CUDA graph, which leaves out the cost of launching it."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def rate(a: torch.Tensor, b: torch.Tensor, graphed: bool) -> float:
    out = torch.empty(a.shape[0], b.shape[1], device="cuda")

    def products() -> None:
        for _ in range(PRODUCTS_A_ROUND):
            torch.mm(a, b, out=out)

    work = replayed(products) if graphed else products
    for _ in range(2):  # the first warms up
        began = time.perf_counter()
        for _ in range(ROUNDS):
            work()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - began
    torch.testing.assert_close(out.double(), a.double() @ b.double(), atol=1e-3, rtol=0)
    return 2 * out.numel() * a.shape[1] * PRODUCTS_A_ROUND * ROUNDS / elapsed / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("m", "n", "k"):
        parser.add_argument(name, type=int)
    parser.add_argument("--tuned", action="store_true", help="use a graph, and the faster interface and layout of B")
    args = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    a, b = torch.randn(args.m, args.k, device="cuda"), torch.randn(args.k, args.n, device="cuda")
    if not args.tuned:
        print(rate(a, b, graphed=False))
        return
    rates = []
    for interface in ("cublas", "cublaslt"):
        torch.backends.cuda.preferred_blas_library(interface)
        rates += [rate(a, layout, graphed=True) for layout in (b, b.T.contiguous().T)]
    print(max(rates))


if __name__ == "__main__":
    main()
