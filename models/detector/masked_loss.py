"""Classification losses for labels that speak for only some classes and some pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engines.arrays import Ints, Mask
from ...engines.detector import CLASS_NAMES
from .crops import Crop
from .taxonomy import BUILDING, BUILDING_KINDS, class_mask, is_building

_KIND_GAIN = 0.3


def counted_classes(crops: Sequence[Crop]) -> Mask:
    """(B, 1, 17) the outputs that must be silent wherever a crop has no label."""
    return np.stack([crop.speaks_for for crop in crops])[:, None] & ~class_mask(*BUILDING_KINDS)


def masked_cross_entropy(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Element by element. A label always counts; the lack of one counts only where `known`."""
    counted = known | (targets > 0)
    return functional.binary_cross_entropy_with_logits(
        logits, targets, counted.float(), reduction="none"
    )


def kind_loss(logits: Tensor, classes: Ints) -> Tensor:
    """On a building, every other output is known: its kind if it has one, and nothing else."""
    one_hot = np.eye(len(CLASS_NAMES), dtype=np.float32)[classes]
    counted = is_building(classes)[:, None] & ~class_mask(BUILDING)
    wanted, weights = (torch.from_numpy(a).to(logits) for a in (one_hot, counted))
    total = functional.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")
    return _KIND_GAIN * total / max(len(classes), 1)
