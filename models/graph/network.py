"""A window's global node and landmarks, through two graphs, to one embedding."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import TransformerConv

from ...engines.graph import (
    LANDMARK_SIZE,
    LANDMARKS_PER_WINDOW,
    LAYOUT_SIZE,
    MIN_LAYOUT_NORM,
    NODE_SIZE,
    POOLED_SIZE,
    SCORE_COLUMN,
    WINDOWS_PER_RUN,
)
from ..export import export_onnx
from .edges import complete_iou, nearest_neighbours
from .layout import low_frequency_basis

_PLACE_WAVES = 32
_RELATION_SIZE = 16
_NO_EDGE = -1e4  # added to an attention logit; finite, and within FP16's range


class DenseTransformerConv(nn.Module):
    """torch-geometric's TransformerConv on padded graphs, without the scatters TensorRT lacks."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.sparse = TransformerConv(NODE_SIZE, NODE_SIZE // heads, heads=heads, edge_dim=1)

    def forward(self, nodes: Tensor, weights: Tensor, blocked: Tensor) -> Tensor:
        """(B, K, D) nodes; (B, 1, K, K) edge weights and logit offsets, a row for each target."""
        conv = self.sparse
        heads, size = conv.heads, conv.out_channels
        query, key, value = (
            linear(nodes).unflatten(-1, (heads, size)).transpose(1, 2)
            for linear in (conv.lin_query, conv.lin_key, conv.lin_value)
        )
        # An edge adds its weight times one learned vector to the key and value that it carries.
        edge = conv.lin_edge.weight.view(heads, size, 1)
        logits = query @ key.transpose(2, 3) + (query @ edge) * weights
        attention = (logits / math.sqrt(size) + blocked).softmax(-1)
        heard = attention @ value + (attention * weights).sum(-1, keepdim=True) * edge.mT
        return torch.add(heard.transpose(1, 2).flatten(2), conv.lin_skip(nodes))


class Reasoner(nn.Module):
    """The paper's two layers: four heads, then one."""

    def __init__(self) -> None:
        super().__init__()
        self.first = DenseTransformerConv(heads=4)
        self.second = DenseTransformerConv(heads=1)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        """(B, K, D) nodes, (B, K, K) edge weights and a mask of edges to (B, K, D)."""
        weights, blocked = weights[:, None], torch.where(edges, 0.0, _NO_EDGE)[:, None]
        hidden = self.first(nodes, weights, blocked).relu()
        return torch.add(nodes, self.second(hidden, weights, blocked))


class GraphEmbedder(nn.Module):
    layout_basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Gradient descent overfits the whole basis, so it learns only each direction's gain.
        self.register_buffer("layout_basis", low_frequency_basis())
        self.layout_gain = nn.Parameter(torch.ones(LAYOUT_SIZE))
        self.dropout = nn.Dropout(0.5)  # the paper's rate, on the global node
        self.encode_global = nn.Linear(LAYOUT_SIZE, NODE_SIZE)
        self.place = nn.Linear(SCORE_COLUMN + 1, _PLACE_WAVES)
        # Waves of about a window's length tell its parts apart, which a linear layer cannot.
        nn.init.normal_(self.place.weight[:, :2], std=4.0)
        nn.init.uniform_(self.place.bias, -math.pi, math.pi)
        self.normalise_features = nn.LayerNorm(NODE_SIZE)
        self.encode_landmark = nn.Linear(_PLACE_WAVES + NODE_SIZE, NODE_SIZE)
        self.psi = nn.Linear(NODE_SIZE, _RELATION_SIZE, bias=False)
        self.phi = nn.Linear(NODE_SIZE, _RELATION_SIZE, bias=False)
        self.spatial = Reasoner()
        self.semantic = Reasoner()
        self.gem_power = nn.Parameter(torch.tensor(3.0))
        self.head = nn.Linear(NODE_SIZE, NODE_SIZE)
        self.graph_weight = nn.Parameter(torch.tensor(0.3))

    def forward(self, windows: Tensor, landmarks: Tensor) -> Tensor:
        """(B, 1024) windows and (B, 7, 69) landmarks to (B, 320)."""
        return self.embed(windows @ self.layout_basis * self.layout_gain, landmarks)

    def embed(self, layout: Tensor, landmarks: Tensor) -> Tensor:
        norms = layout.norm(dim=1, keepdim=True).clamp(min=MIN_LAYOUT_NORM)
        layout = layout / norms
        weight = self.graph_weight * (norms > MIN_LAYOUT_NORM)
        return torch.cat([layout, self.embed_graphs(layout, landmarks) * weight], dim=1)

    def embed_graphs(self, layout: Tensor, landmarks: Tensor) -> Tensor:
        """(B, 256) global nodes and (B, 7, 69) landmarks to (B, 64) unit vectors."""
        placed, features = torch.split(landmarks, [SCORE_COLUMN + 1, NODE_SIZE], dim=-1)
        described = torch.cat([self.place(placed).sin(), self.normalise_features(features)], -1)
        global_node = self.encode_global(self.dropout(layout) * math.sqrt(LAYOUT_SIZE))
        nodes = torch.cat([global_node[:, None], self.encode_landmark(described)], dim=1)

        whole_window = torch.tensor([0.0, 0.0, 1.0, 1.0, 1.0]).expand(len(layout), 1, -1)
        placed = torch.cat([whole_window, placed], dim=1)
        present = placed[..., SCORE_COLUMN] > 0
        ciou = complete_iou(placed[..., :SCORE_COLUMN])
        directions = functional.normalize(nodes, dim=-1)
        relations = self.psi(nodes) @ self.phi(nodes).mT
        spatial = self.spatial(
            nodes, ciou * (directions @ directions.mT), nearest_neighbours(ciou, present)
        )
        semantic = self.semantic(nodes, relations, present[:, None])
        pooled = generalised_mean((spatial + semantic) / 2, present, self.gem_power)
        return functional.normalize(self.head(pooled), dim=-1)


class _FlightEmbedder(nn.Module):
    """The network as flown: the gains folded into one projection, which it also hands out."""

    folded: Tensor

    def __init__(self, network: GraphEmbedder) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("folded", network.layout_basis * network.layout_gain.detach())

    def forward(self, windows: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.embed(windows @ self.folded, landmarks), self.folded.clone()


def generalised_mean(nodes: Tensor, present: Tensor, power: Tensor) -> Tensor:
    """GeM pooling of (B, K, D) nodes, over those present, to (B, D)."""
    share = present / present.sum(1, keepdim=True, dtype=nodes.dtype)
    # Exp and Log are vectorised in ONNX Runtime; Pow with a fractional power is not.
    powered = (nodes.clamp(min=1e-3).log() * power).exp()
    return ((share[:, None] @ powered)[:, 0].log() / power).exp()


def export_graph(network: GraphEmbedder, path: Path) -> None:
    example = {
        "windows": torch.zeros(WINDOWS_PER_RUN, POOLED_SIZE),
        "landmarks": torch.zeros(WINDOWS_PER_RUN, LANDMARKS_PER_WINDOW, LANDMARK_SIZE),
    }
    export_onnx(_FlightEmbedder(network), example, ["embeddings", "projection"], path)
