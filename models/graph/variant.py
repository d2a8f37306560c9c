"""The choices that the ablations vary. The defaults are what ships."""

from dataclasses import dataclass
from typing import Literal

Layer = Literal["transformer", "gat", "sage", "gcn"]
Pooling = Literal["gem", "mean", "gru"]
Matching = Literal["ranked", "paper", "paper-eased"]


@dataclass(frozen=True)
class Architecture:
    layer: Layer = "transformer"
    pooling: Pooling = "gem"
    width: int = 32  # of a node
    regions: int = 4  # nodes are pooled over so many regions a side; the paper has one
    spatial: bool = True
    semantic: bool = True
    # Whether node 0 starts from the global node, or is the same in every window. Given the global
    # node, the graphs learn the training ground by heart.
    global_node: bool = False
    cosine: bool = True  # whether a spatial edge's CIoU is weighted by its nodes' cosine


@dataclass(frozen=True)
class Objective:
    node: bool = True
    matching: Matching | None = "ranked"
    classification: bool = True
    dynamic_weights: bool = True
    beside_layout: bool = True  # or the graphs' vector is trained and compared alone
