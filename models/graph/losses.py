"""ODGNNLoc's losses and their weights (equations 14 to 32).

Throughout, rows are the camera's windows or landmarks and columns are the map's.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# The paper gives none of these first five.
TEMPERATURE = 0.2  # tau
MATCH_RADIUS = 0.08  # epsilon, in windows: 4.6 m
DISTANCE_DECAY = 5.0  # beta, for a distance in windows
FUSION_STEEPNESS = 1.0  # eta
CIRCLE_SCALE = 4.0  # gamma
POSITIVE_MARGIN, NEGATIVE_MARGIN = 1.5, -0.5
LABEL_SMOOTHING = 0.1
FIRST_WEIGHTS = (3.0, 2.0, 2.0)

_TINY = 1e-6


class Correspondence(NamedTuple):
    """Between the landmarks of matching windows, as (B, K, K)."""

    valid: Tensor  # equations 17 and 18
    weights: Tensor  # equation 19; zero for padding


def correspond(places: Tensor, classes: Tensor, scores: Tensor) -> Correspondence:
    """From (2, B, K, 2) places in one frame and (2, B, K) classes and scores; camera first."""
    distances = (places[0, :, :, None] - places[1, :, None]).norm(dim=-1)
    confidence = torch.minimum(scores[0, :, :, None], scores[1, :, None])
    alike = classes[0, :, :, None] == classes[1, :, None]
    valid = (distances <= MATCH_RADIUS) & alike & (confidence > 0)
    return Correspondence(valid, confidence * (-DISTANCE_DECAY * distances).exp())


def primary_node_loss(cosines: Tensor, confidences: Tensor, same: Tensor, other: Tensor) -> Tensor:
    """Equations 14 to 16, from (B, B) cosines, (2, B) confidences and two (B, B) masks."""
    weights = (confidences[0, :, None] * confidences[1]).sqrt()
    return _balanced(weights * _cross_entropy(cosines, same), same, other)


def secondary_node_loss(cosines: Tensor, matches: Correspondence) -> Tensor:
    """Equation 20 for each pair of windows, from (B, K, K) cosines, averaged."""
    losses = (matches.weights * _cross_entropy(cosines, matches.valid)).sum((1, 2))
    return (losses / matches.weights.sum((1, 2)).clamp(min=_TINY)).mean()


def fuse_node_losses(primary: Tensor, secondary: Tensor) -> Tensor:
    """Equation 21. The share is a constant, or raising the lesser loss could lower the sum."""
    share = (FUSION_STEEPNESS * (primary - secondary)).sigmoid().detach()
    return torch.lerp(secondary, primary, share)


def local_similarity(nodes: Tensor, present: Tensor) -> Tensor:
    """Equation 23 as (B, B), from (2, B, K, D) unit vectors and a (2, B, K) mask."""
    cosines = torch.einsum("ikd,jld->ikjl", nodes[0], nodes[1])
    best = cosines.masked_fill(~present[1], -1.0).amax(-1)
    return (best * present[0, ..., None]).sum(1) / present[0].sum(1, keepdim=True).clamp(min=1)


def overlap_weights(valid: Tensor, present: Tensor, window_iou: Tensor) -> Tensor:
    """Equation 24 as (B,), from (B, K, K) valid matches, a (2, B, K) mask and (B,) IoUs."""
    common = torch.minimum(valid.any(2).sum(1), valid.any(1).sum(1))
    return common / present.sum((0, 2)).clamp(min=1) * (1 + window_iou / (1 + window_iou))


def circle_loss(
    sums: Tensor, overlap: Tensor, same: Tensor, other: Tensor, margin: float = NEGATIVE_MARGIN
) -> Tensor:
    """Equation 25, from (B, B) sums of global and local similarity. `margin` is the negatives'."""
    excess = torch.where(same, overlap[:, None] * (POSITIVE_MARGIN - sums), sums - margin)
    return _balanced(functional.softplus(CIRCLE_SCALE * excess), same, other)


def ranked_circle_loss(logits: Tensor, overlap: Tensor, same: Tensor, other: Tensor) -> Tensor:
    """log(1 + sum of exp(negative - positive)), both ways, weighted by (B,) overlaps.

    This is the form from which circle loss starts. Unlike equation 25, it asks only that the right
    window come first, and attends to the negatives that come close.
    """
    logits = logits.masked_fill(~(same | other), -torch.inf)
    losses = (logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diagonal()
    return (overlap * losses).sum() / overlap.sum().clamp(min=_TINY)


class SceneClassifier(nn.Module):
    """Equations 26 to 28, less the softmax: node 0 attends to those that it hears."""

    def __init__(self, width: int, scenes: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, num_heads=4, batch_first=True)
        self.classify = nn.Linear(width, scenes)

    def forward(self, nodes: Tensor, present: Tensor) -> Tensor:
        gathered, _ = self.attention(nodes[:, :1], nodes, nodes, key_padding_mask=~present)
        logits: Tensor = self.classify(gathered[:, 0])
        return logits


def classification_loss(logits: Tensor, scenes: Tensor) -> Tensor:
    """Equation 29, from (B, C) logits and (B,) true scenes, averaged."""
    logs = logits.log_softmax(1)
    wrong = (-logs.exp().scatter(1, scenes[:, None], 0.0)).clamp(min=_TINY - 1).log1p().sum(1)
    return functional.nll_loss(logs, scenes) - LABEL_SMOOTHING * wrong.mean()


class TaskWeights(nn.Module):
    """Equations 30 to 32, for the node, matching and classification tasks. Checkpoints hold it."""

    weights: Tensor
    recalls: Tensor

    def __init__(self, used: tuple[bool, bool, bool]) -> None:
        super().__init__()
        weights = torch.tensor(FIRST_WEIGHTS) * torch.tensor(used)
        self.register_buffer("weights", weights / weights.sum())
        self.register_buffer("recalls", torch.full((3,), torch.nan))

    def forward(self, losses: Tensor) -> Tensor:
        return self.weights @ losses

    def update(self, recalls: Tensor) -> None:
        """Each weight grows by what its task's recall has gained since the last call."""
        grown = self.weights * (1 + (recalls - self.recalls).nan_to_num(0.0)).clamp(min=_TINY)
        self.weights, self.recalls = grown / grown.sum(), recalls


def _cross_entropy(cosines: Tensor, truth: Tensor) -> Tensor:
    return functional.softplus(torch.where(truth, -cosines, cosines) / TEMPERATURE)


def _balanced(losses: Tensor, same: Tensor, other: Tensor) -> Tensor:
    """Matching pairs count for half, as they would if each were drawn with one negative."""
    matching, rest = ((losses * mask).sum() / mask.sum().clamp(min=1) for mask in (same, other))
    return (matching + rest) / 2
