"""A window's global node and landmarks, through two graphs, to one embedding."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engines.detector import FEATURE_SIZE
from ...engines.graph import (
    GRAPHS_SIZE,
    LAYOUT_SIZE,
    MIN_LAYOUT_NORM,
    POOL_CELLS,
    POOLED_SIZE,
    SCORE_COLUMN,
    WINDOW_BLOCKS,
)
from .edges import complete_iou, nearest_neighbours
from .layers import LAYERS
from .layout import low_frequency_basis
from .pooling import POOLINGS, memberships
from .variant import Architecture

_PLACE_WAVES = 16
_RELATION_SIZE = 8
_POOLED_SIZE = 192  # regions times channels, roughly
_WHOLE_WINDOW = (0.0, 0.0, 1.0, 1.0, 1.0)  # node 0's box and score
_GLOBAL_DROPOUT = 0.5  # the paper's rate
_FEATURE_DROPOUT = 0.2


class Reasoned(NamedTuple):
    nodes: Tensor  # (B, 6, width), the whole window's first: the paper's V*
    present: Tensor  # (B, 6)
    graphs: Tensor  # (B, GRAPHS_SIZE), shorter than one, and zero where there is no landmark


class Reasoner(nn.Module):
    """The paper's two layers: four heads, then one."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.first = LAYERS[architecture.layer](architecture.width, 4)
        self.second = LAYERS[architecture.layer](architecture.width, 1)

    def forward(self, nodes: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        hidden = self.first(nodes, weights, edges).relu()
        return torch.add(nodes, self.second(hidden, weights, edges))


class GraphEmbedder(nn.Module):
    projection: Tensor
    graphs_weight: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width, regions = architecture.width, architecture.regions**2
        # Both are fitted, not learned: gradient descent overfits them.
        self.register_buffer("projection", low_frequency_basis())
        self.register_buffer("graphs_weight", torch.tensor(0.5))
        self.encode_global = nn.Linear(LAYOUT_SIZE, width)
        self.place = nn.Linear(SCORE_COLUMN + 1, _PLACE_WAVES)
        # Waves of about a window's length tell its parts apart, which a linear layer cannot.
        nn.init.normal_(self.place.weight[:, :4], std=4.0)
        nn.init.uniform_(self.place.bias, -math.pi, math.pi)
        self.encode_landmark = nn.Linear(_PLACE_WAVES + FEATURE_SIZE, width)
        if architecture.spatial:
            self.spatial = Reasoner(architecture)
        if architecture.semantic:
            self.psi = nn.Linear(width, _RELATION_SIZE, bias=False)
            self.phi = nn.Linear(width, _RELATION_SIZE, bias=False)
            self.semantic = Reasoner(architecture)
        channels = _POOLED_SIZE // regions
        self.to_pool = nn.Linear(width, channels)
        self.pool = POOLINGS[architecture.pooling](channels)
        self.head = nn.Linear(regions * channels, GRAPHS_SIZE)

    def forward(self, cells: Tensor, landmarks: Tensor) -> Tensor:
        """(B, 24, 24, 16) descriptors and (B, 5, 70) landmark rows to (B, 320), as in flight."""
        has_data = cells.any(dim=-1, keepdim=True)
        count = has_data.sum((1, 2), keepdim=True).clamp(min=1)
        centred = cells - has_data * cells.sum((1, 2), keepdim=True) / count
        blocks = centred.reshape(
            len(cells), WINDOW_BLOCKS, POOL_CELLS, WINDOW_BLOCKS, POOL_CELLS, -1
        )
        layouts = self.layouts(blocks.mean((2, 4)).reshape(-1, POOLED_SIZE))
        graphs = self.reason(layouts, landmarks).graphs * layouts.any(dim=1, keepdim=True)
        return torch.cat([layouts, graphs * self.graphs_weight], dim=1)

    def layouts(self, windows: Tensor) -> Tensor:
        """(B, 1024) centred windows to their global nodes."""
        return functional.normalize(windows @ self.projection, eps=MIN_LAYOUT_NORM)

    def reason(self, layouts: Tensor, landmarks: Tensor) -> Reasoned:
        placed = landmarks[..., : SCORE_COLUMN + 1]
        features = functional.layer_norm(landmarks[..., -FEATURE_SIZE:], (FEATURE_SIZE,))
        features = functional.dropout(features, _FEATURE_DROPOUT, self.training)
        described = self.encode_landmark(torch.cat([self.place(placed).sin(), features], -1))
        gain = math.sqrt(LAYOUT_SIZE) * self.architecture.global_node
        hub = self.encode_global(functional.dropout(layouts, _GLOBAL_DROPOUT, self.training) * gain)
        nodes = torch.cat([hub[:, None], described], dim=1)

        whole_window = placed.new_tensor(_WHOLE_WINDOW).expand(len(layouts), 1, -1)
        boxes, scores = torch.cat([whole_window, placed], dim=1).split([SCORE_COLUMN, 1], dim=-1)
        present = scores[..., 0] > 0
        nodes = self._through_graphs(nodes, boxes, present)

        # Node 0 belongs to every region, so a region with no landmark has a mean too.
        members = memberships(placed[..., :2], self.architecture.regions) * scores[:, 1:].mT
        members = torch.cat([torch.ones_like(members[..., :1]), members], dim=-1)
        raw = self.head(self.pool(self.to_pool(nodes), members).flatten(1))
        # Shorter than one rather than exactly one, so that doubtful landmarks can say little.
        graphs = raw * ((raw * raw).sum(1, keepdim=True) + 1).rsqrt()
        return Reasoned(nodes, present, graphs * (scores[:, 1:].amax(1) > 0).to(graphs.dtype))

    def _through_graphs(self, nodes: Tensor, boxes: Tensor, present: Tensor) -> Tensor:
        """Equations 3 to 8: the mean of what the spatial and the semantic graph make of them."""
        results = []
        if self.architecture.spatial:
            weights = ciou = complete_iou(boxes)
            if self.architecture.cosine:
                directions = nodes * ((nodes * nodes).mean(-1, keepdim=True) + 1e-3).rsqrt()
                weights = ciou * (directions @ directions.mT / nodes.shape[-1])
            results.append(self.spatial(nodes, weights, nearest_neighbours(ciou, present)))
        if self.architecture.semantic:
            relations = self.psi(nodes) / _RELATION_SIZE @ self.phi(nodes).mT
            results.append(self.semantic(nodes, relations, present[:, None].expand_as(relations)))
        return torch.div(sum(results[1:], results[0]), len(results))
