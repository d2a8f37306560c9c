"""The three training tasks on a batch of matching windows: their losses and their recalls."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engines.graph import CLASS_COLUMN, SCORE_COLUMN
from . import losses
from .examples import Examples
from .network import GraphEmbedder, Reasoned
from .variant import Objective

SHARPNESS = 40.0  # turns an inner product of embeddings into a logit
_GRAPHS_SHARPNESS = 16.0  # likewise for the graphs' vector alone
_EASED_MARGIN = 0.5
_LEAST_OVERLAP = 0.3  # added, or a pair whose landmarks were missed would teach no caution


class _Pass(NamedTuple):
    """What all tasks need of a batch. First axes of two are the camera's and the map's."""

    reasoned: Reasoned  # of the camera's windows, then the map's
    directions: Tensor  # (2, B, 6, width) the nodes as unit vectors
    scores: Tensor  # (2, B, 5)
    matches: losses.Correspondence
    graph_products: Tensor  # (B, B)
    products: Tensor  # (B, B) of whole embeddings


class Tasks(nn.Module):
    """The network, and all else that training changes."""

    def __init__(self, network: GraphEmbedder, objective: Objective, scenes: int) -> None:
        super().__init__()
        self.network, self.objective = network, objective
        self.classifier = losses.SceneClassifier(network.architecture.width, scenes)
        self.balance = losses.TaskWeights(
            (objective.node, objective.matching is not None, objective.classification)
        )

    def forward(self, batch: Examples) -> Tensor:
        """The node, matching and classification losses; zero for one that is left out."""
        seen, unused = self._pass(batch), batch.layouts.new_zeros(())
        other = batch.unrelated
        same = torch.eye(len(other), dtype=torch.bool, device=other.device)
        node, matching, classification = unused, unused, unused
        if self.objective.node:
            node = _node_loss(seen, same, other)
        if self.objective.matching:
            matching = self._matching_loss(seen, batch, same, other)
        if self.objective.classification:
            logits = self.classifier(*seen.reasoned[:2])
            classification = losses.classification_loss(logits, batch.scenes.repeat(2))
        return torch.stack([node, matching, classification])

    @torch.no_grad()
    def recalls(self, batch: Examples) -> Tensor:
        """How often a landmark, a window and a scene are each put first, for equation 31."""
        seen = self._pass(batch)
        cosines = _landmark_cosines(seen).masked_fill(seen.scores[1, :, None] == 0, -2.0)
        found = seen.matches.valid.gather(2, cosines.argmax(2, keepdim=True))
        rivals = seen.products.masked_fill(~batch.unrelated, -torch.inf).amax(1)
        scenes = self.classifier(*seen.reasoned[:2]).argmax(1)
        return torch.stack(
            [
                found.sum() / seen.matches.valid.any(2).sum().clamp(min=1),
                (seen.products.diagonal() > rivals).float().mean(),
                (scenes == batch.scenes.repeat(2)).float().mean(),
            ]
        )

    def _pass(self, batch: Examples) -> _Pass:
        landmarks = batch.landmarks
        reasoned = self.network.reason(batch.layouts.flatten(0, 1), landmarks.flatten(0, 1))
        turn, shift = batch.map_from_camera.split([2, 1], dim=2)
        places = torch.stack([landmarks[0, ..., :2] @ turn.mT + shift.mT, landmarks[1, ..., :2]])
        scores = landmarks[..., SCORE_COLUMN]
        seen, mapped = reasoned.graphs.chunk(2)
        products = graph_products = seen @ mapped.T
        if self.objective.beside_layout:
            share = self.network.graphs_weight**2
            products = (batch.layouts[0] @ batch.layouts[1].T + share * products) / (1 + share)
        return _Pass(
            reasoned,
            functional.normalize(reasoned.nodes, dim=-1).unflatten(0, (2, -1)),
            scores,
            losses.correspond(places, landmarks[..., CLASS_COLUMN], scores),
            graph_products,
            products,
        )

    def _matching_loss(self, seen: _Pass, batch: Examples, same: Tensor, other: Tensor) -> Tensor:
        present = seen.scores > 0
        overlap = losses.overlap_weights(seen.matches.valid, present, _iou(batch.map_from_camera))
        if self.objective.matching == "ranked":
            overlap = overlap + _LEAST_OVERLAP
            alone = losses.ranked_circle_loss(
                seen.graph_products * _GRAPHS_SHARPNESS, overlap, same, other
            )
            if not self.objective.beside_layout:
                return alone
            return alone + losses.ranked_circle_loss(
                seen.products * SHARPNESS, overlap, same, other
            )
        sums = seen.products + losses.local_similarity(seen.directions[:, :, 1:], present)
        margin = losses.NEGATIVE_MARGIN if self.objective.matching == "paper" else _EASED_MARGIN
        return losses.circle_loss(sums, overlap, same, other, margin)


def _node_loss(seen: _Pass, same: Tensor, other: Tensor) -> Tensor:
    # Node 0 has no score of its own, so its confidence is its landmarks' mean.
    confidences = seen.scores.sum(-1) / (seen.scores > 0).sum(-1).clamp(min=1)
    cosines = seen.directions[0, :, 0] @ seen.directions[1, :, 0].T
    return losses.fuse_node_losses(
        losses.primary_node_loss(cosines, confidences, same, other),
        losses.secondary_node_loss(_landmark_cosines(seen), seen.matches),
    )


def _landmark_cosines(seen: _Pass) -> Tensor:
    return seen.directions[0, :, 1:] @ seen.directions[1, :, 1:].mT


def _iou(map_from_camera: Tensor) -> Tensor:
    """Of each pair's two windows on the ground, leaving out the small turn between them."""
    side, shift = map_from_camera[:, :, :2].norm(dim=2), map_from_camera[:, :, 2]
    common = ((shift + side / 2).clamp(max=0.5) - (shift - side / 2).clamp(min=-0.5)).prod(1)
    return torch.div(common, 1 + side.prod(1) - common)
