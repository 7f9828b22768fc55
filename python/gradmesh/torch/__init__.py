"""PyTorch models whose embeddings and optimizer live on Gradmesh servers, in one process or under torchrun.

    model = nn.Sequential(gradmesh.torch.EmbeddingBag(None, 16), nn.Linear(16, 1))
    optimizer = gradmesh.torch.RemoteOptimizer(model.parameters(), gradmesh.Adagrad(lr=0.05))

The training loop stays as it is.
"""

from gradmesh.torch._modules import Embedding, EmbeddingBag, prefetch, split_parameters
from gradmesh.torch._optimizer import RemoteOptimizer
from gradmesh.torch._session import Session, connect

__all__ = ["Embedding", "EmbeddingBag", "RemoteOptimizer", "Session", "connect", "prefetch", "split_parameters"]
