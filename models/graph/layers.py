"""torch-geometric's layers on padded graphs, without the scatters that TensorRT lacks.

Each holds the library's layer as `sparse` and computes the same from its weights. All take
(B, K, D) nodes, (B, K, K) edge weights and a (B, K, K) mask of edges, with a row for each target
and a column for each source. Every row has an edge.
"""

import math
import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from .variant import Layer

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script`")  # a user can do nothing about it
    from torch_geometric.nn import GATConv, GCNConv, SAGEConv, TransformerConv

_NO_EDGE = -1e4  # added to an attention logit; finite, and within FP16's range


class DenseTransformer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.sparse = TransformerConv(width, width // heads, heads=heads, edge_dim=1)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        conv = self.sparse
        query, key, value = (
            _by_head(linear(nodes), conv.heads)
            for linear in (conv.lin_query, conv.lin_key, conv.lin_value)
        )
        query, weights = query / math.sqrt(conv.out_channels), weights[:, None]
        # An edge adds its weight times one learned vector to the key and value that it carries.
        edge = conv.lin_edge.weight.view(conv.heads, 1, -1)
        attention = _attend(query @ key.mT + (query * edge).sum(-1, keepdim=True) * weights, edges)
        heard = attention @ value + (attention * weights).sum(-1, keepdim=True) * edge
        return torch.add(_joined(heard), conv.lin_skip(nodes))


class DenseGat(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.sparse = GATConv(width, width // heads, heads, add_self_loops=False, edge_dim=1)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        conv = self.sparse
        value = _by_head(conv.lin(nodes), conv.heads)
        source, target, edge = (
            (vectors * attended.transpose(0, 1)).sum(-1, keepdim=True)
            for vectors, attended in (
                (value, conv.att_src),
                (value, conv.att_dst),
                (conv.lin_edge.weight.view(conv.heads, 1, -1), conv.att_edge),
            )
        )
        logits = source.mT + target + edge * weights[:, None]
        attention = _attend(functional.leaky_relu(logits, conv.negative_slope), edges)
        return torch.add(_joined(attention @ value), conv.bias)


class DenseSage(nn.Module):
    """GraphSAGE has no use for edge weights."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.sparse = SAGEConv(width, width)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        heard = edges.to(nodes.dtype)
        mean = heard / heard.sum(-1, keepdim=True) @ nodes
        return torch.add(self.sparse.lin_l(mean), self.sparse.lin_r(nodes))


class DenseGcn(nn.Module):
    """GCN takes the root of a node's summed weights, so they are first made positive."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.sparse = GCNConv(width, width, add_self_loops=False)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        adjacency = positive(weights) * edges.to(nodes.dtype)
        scale = adjacency.sum(-1, keepdim=True).rsqrt()
        return torch.add(scale * adjacency * scale.mT @ self.sparse.lin(nodes), self.sparse.bias)


LAYERS: Mapping[Layer, Callable[[int, int], nn.Module]] = {
    "transformer": DenseTransformer,
    "gat": DenseGat,
    "sage": DenseSage,
    "gcn": DenseGcn,
}


def positive(weights: Tensor) -> Tensor:
    return weights.sigmoid() + 0.01


def _by_head(nodes: Tensor, heads: int) -> Tensor:
    return torch.unflatten(nodes, -1, (heads, -1)).transpose(1, 2)


def _joined(by_head: Tensor) -> Tensor:
    return by_head.transpose(1, 2).flatten(2)


def _attend(logits: Tensor, edges: Tensor) -> Tensor:
    return (logits + ((~edges).to(logits.dtype) * _NO_EDGE)[:, None]).softmax(-1)
