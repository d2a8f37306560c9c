"""How well single windows find their matches, before any voting."""

import numpy as np
import torch
from torch import Tensor

from ..evaluation.metrics import RECALL_RANKS, average_precision, top_percent_rank
from .examples import Examples
from .network import GraphEmbedder

DIRECTIONS = ("camera to map", "map to camera")
# Camera windows that hold a landmark, and those whose heading and height are far out.
SUBSETS = ("with landmarks", "far out")

_FAR_OUT = 0.15  # the length of (turn in radians, log of scale): 8.6 degrees, or 16 % of height


@torch.no_grad()
def graph_vectors(network: GraphEmbedder, examples: Examples) -> Tensor:
    """(2, N, GRAPHS_SIZE), not yet weighted."""
    graphs = examples.layouts.new_zeros(*examples.layouts.shape[:2], network.head.out_features)
    some = examples.have_landmarks
    graphs[some] = network.reason(examples.layouts[some], examples.landmarks[some]).graphs
    return graphs


def embeddings(network: GraphEmbedder, examples: Examples) -> Tensor:
    return torch.cat(
        [examples.layouts, graph_vectors(network, examples) * network.graphs_weight], 2
    )


def retrieval_scores(vectors: Tensor, examples: Examples) -> dict[str, float]:
    """Of (2, N, D) `vectors`. A window has one match, and loses a tie."""
    products = vectors[0] @ vectors[1].T
    own = products.diagonal().clone()
    products.masked_fill_(~examples.unrelated, -torch.inf)
    table, right = products.cpu().numpy(), own.cpu().numpy()
    both = ((table >= right[:, None]).sum(1) + 1, (table >= right).sum(0) + 1)
    depths = {**{f"R@{k}": k for k in RECALL_RANKS}, "R@1%": top_percent_rank(len(table))}
    scores: dict[str, float] = {}
    for direction, ranks in zip(DIRECTIONS, both, strict=True):
        scores |= {f"{direction}, {name}": float(np.mean(ranks <= k)) for name, k in depths.items()}
        distinct, counts = np.unique(ranks, return_counts=True)
        precisions = [average_precision(rank) for rank in distinct[:, None]]
        scores[f"{direction}, AP"] = float(np.average(precisions, weights=counts))
    error = torch.view_as_complex(examples.map_from_camera[:, :, 0].contiguous()).log().abs()
    for name, among in zip(SUBSETS, (examples.have_landmarks[0], error > _FAR_OUT), strict=True):
        firsts = both[0][among.cpu().numpy()] == 1
        scores[f"{name}, R@1"] = float(firsts.sum() / max(len(firsts), 1))
    return scores
