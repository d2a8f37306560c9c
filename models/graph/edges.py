"""The spatial graph's edges (ODGNNLoc, section III-C), as dense matrices."""

import math

import torch
from torch import Tensor

NEIGHBOURS = 3
_TINY = 1e-4  # padding has boxes of no size; FP16 holds nothing much smaller
_ZOOM = 16.0  # changes no ratio, and keeps the smallest box's area well above that


def complete_iou(boxes: Tensor) -> Tensor:
    """(B, K, 4) boxes as centre x, centre y, width, height to the (B, K, K) CIoU of each pair."""
    x, y, width, height = (boxes * _ZOOM).unbind(-1)
    overlap_x, span_x, gap_x = _along_axis(x, width)
    overlap_y, span_y, gap_y = _along_axis(y, height)
    area, aspect = width * height, torch.atan(width / (height + _TINY))

    overlap = overlap_x * overlap_y
    iou = overlap / (area[:, :, None] + area[:, None] - overlap + _TINY)
    distance = (gap_x * gap_x + gap_y * gap_y) / (span_x * span_x + span_y * span_y + _TINY)
    turn = (aspect[:, :, None] - aspect[:, None]) * (2 / math.pi)
    shape = turn * turn
    return iou - distance - shape * shape / (1 - iou + shape).clamp(min=_TINY)


def nearest_neighbours(ciou: Tensor, present: Tensor) -> Tensor:
    """Which nodes (columns) each node (row) hears, given (B, K, K) CIoU and a (B, K) mask.

    The paper's CIoU threshold would leave separate boxes unconnected, so a landmark hears its
    nearest few instead. It also hears itself and node 0, the whole window's, which hears all.
    """
    nodes = torch.arange(present.shape[1], device=present.device)
    always = (nodes[:, None] == nodes) | (nodes[:, None] == 0) | (nodes == 0)
    closeness = torch.where(present[:, None] & ~always, ciou, -10.0)
    farthest_kept = closeness.topk(NEIGHBOURS).values[..., -1:]
    return (always | (closeness >= farthest_kept)) & present[:, None]


def _along_axis(centre: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each pair of intervals: their overlap, their joint span and the gap between centres."""
    low, high = centre - length / 2, centre + length / 2
    common = torch.minimum(high[:, :, None], high[:, None]) - torch.maximum(
        low[:, :, None], low[:, None]
    )
    span = length[:, :, None] + length[:, None] - common
    return common.relu(), span, centre[:, :, None] - centre[:, None]
