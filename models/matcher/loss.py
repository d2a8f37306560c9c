"""A patch of the camera's view must pick its own place among all places of several map crops."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engines.arrays import Floats
from ...engines.matcher import CELL_PX, PATCH_CELLS, SHARPNESS, normalise_contrast
from ..augment import Rng
from ..views import GroundSampler, ViewShape, draw_views

GROUP_SIZE = 4  # crops of one set whose places compete with each other
_SHAPE = ViewShape(map_px=152, camera_px=104, turn_sigma_deg=3.5, scale_sigma=0.05)
_BORDER_CELLS = 1
_PATCHES_ACROSS = (_SHAPE.camera_px // CELL_PX - 2 * _BORDER_CELLS) // PATCH_CELLS
_PLACES_ACROSS = _SHAPE.map_px // CELL_PX - PATCH_CELLS + 1
_UNMATCHABLE_SHARE = 0.02  # a patch of changed ground is let go rather than learned by heart


@dataclass(frozen=True)
class Batch:
    maps: Tensor  # (B, 1, 152, 152)
    views: Tensor  # (B, 1, 104, 104)
    targets_cell: Tensor  # (B, 16, 2): x and y of each patch's first cell in its map crop
    usable: Tensor  # (B, 16)


def draw_batch(rng: Rng, sampler: GroundSampler, groups: int) -> Batch:
    pairs = []
    for _ in range(groups):
        grounds = sampler.pick(rng, GROUP_SIZE)
        others = sampler.pick(rng, GROUP_SIZE)
        pairs += [draw_views(rng, *both, _SHAPE) for both in zip(grounds, others, strict=True)]
    half_px = (PATCH_CELLS * CELL_PX - 1) / 2
    axis_px = (_BORDER_CELLS + PATCH_CELLS * np.arange(_PATCHES_ACROSS)) * CELL_PX + half_px
    x_px, y_px = (grid.ravel() for grid in np.meshgrid(axis_px, axis_px))
    centres_px = np.stack([x_px, y_px, np.ones_like(x_px)])
    targets = np.stack([(pair.map_from_camera_px @ centres_px).T - half_px for pair in pairs])
    targets /= CELL_PX
    seen = np.stack([pair.camera_valid[y_px.astype(int), x_px.astype(int)] for pair in pairs])
    whole = np.ones((_SHAPE.map_px, _SHAPE.map_px), bool)
    return Batch(
        _images([normalise_contrast(pair.map_grey, whole) for pair in pairs]),
        _images([normalise_contrast(pair.camera_grey, pair.camera_valid) for pair in pairs]),
        torch.from_numpy(targets).float(),
        torch.from_numpy(seen & ((targets >= 0) & (targets < _PLACES_ACROSS - 1)).all(axis=2)),
    )


def placing_loss(on_map: Tensor, seen: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The mean loss, and the share of patches whose best place is within a cell of the truth.

    `on_map` and `seen` are the (B, 16, H, W) descriptors of the batch's maps and views.
    """
    groups = len(on_map) // GROUP_SIZE
    inner = slice(_BORDER_CELLS, _BORDER_CELLS + _PATCHES_ACROSS * PATCH_CELLS)
    patches = _windows(seen[:, :, inner, inner], PATCH_CELLS).flatten(1, 2)
    kernels = patches.reshape(groups, -1, *patches.shape[2:])
    similarity = torch.stack(
        [
            functional.conv2d(crops, group_kernels).transpose(0, 1).flatten(1)
            for crops, group_kernels in zip(torch.split(on_map, GROUP_SIZE), kernels, strict=True)
        ]
    )
    logits = similarity.flatten(0, 1).float() * (SHARPNESS / PATCH_CELLS**2)
    log_chance = logits.log_softmax(dim=1)

    device = logits.device
    targets = batch.targets_cell.to(device).clamp(0, _PLACES_ACROSS - 1.001).flatten(0, 1)
    crop = torch.arange(len(on_map), device=device).repeat_interleave(_PATCHES_ACROSS**2)
    corner, part = targets.floor().long(), targets.frac()
    first = ((crop % GROUP_SIZE) * _PLACES_ACROSS + corner[:, 1]) * _PLACES_ACROSS + corner[:, 0]
    around = first[:, None] + first.new_tensor([0, 1, _PLACES_ACROSS, _PLACES_ACROSS + 1])
    # Shared among the four nearest places, so that the peak's shape tells the fraction of a cell.
    along = torch.stack([1 - part, part], dim=2)
    weights = (along[:, 1, :, None] * along[:, 0, None, :]).flatten(1)
    matched = (log_chance.gather(1, around) * weights).sum(dim=1)
    floor = matched.new_tensor(math.log(_UNMATCHABLE_SHARE / logits.shape[1]))
    usable = batch.usable.to(device).flatten()
    placed = (logits.argmax(dim=1, keepdim=True) == around).any(dim=1)
    return -torch.logaddexp(matched, floor)[usable].mean(), placed[usable].float().mean()


def _windows(cells: Tensor, step: int) -> Tensor:
    """(B, C, H, W) to (B, rows, columns, C, 6, 6)."""
    cut = cells.unfold(2, PATCH_CELLS, step).unfold(3, PATCH_CELLS, step)
    return cut.permute(0, 2, 3, 1, 4, 5)


def _images(images: list[Floats]) -> Tensor:
    return torch.from_numpy(np.stack(images)[:, None])
