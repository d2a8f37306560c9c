"""The projections that turn a window of pooled descriptors into its global node."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from ...engines.graph import LAYOUT_SIZE, POOLED_SIZE, WINDOW_BLOCKS
from ...engines.matcher import CHANNELS

_RIDGE = 0.2  # as a share of the mean variance; keeps whitening from amplifying noise


def low_frequency_basis() -> Tensor:
    """The slowest cosine patterns in each channel, bar the constant that centring removes.

    It needs no data: slow patterns change little when a window shifts, turns or scales.
    """
    steps = torch.arange(WINDOW_BLOCKS)
    waves = torch.cos(math.pi * (steps[:, None] + 0.5) * steps / WINDOW_BLOCKS)
    slowest_first = (steps[:, None] ** 2 + steps**2).flatten().argsort(stable=True)
    patterns = torch.kron(waves, waves)[:, slowest_first[1 : LAYOUT_SIZE // CHANNELS + 1]]
    return torch.kron(functional.normalize(patterns, dim=0), torch.eye(CHANNELS))


def fit_basis(batches: Iterable[Tensor]) -> Tensor:
    """The directions in which matching windows, given as (2, N, 1024) batches, agree best.

    This is canonical correlation analysis with one projection for both sides. Each direction is
    weighted by the root of its correlation, so that the least reliable count least.
    """
    together = torch.zeros(POOLED_SIZE, POOLED_SIZE)
    apart = torch.zeros(POOLED_SIZE, POOLED_SIZE)
    for seen, mapped in batches:
        total, difference = seen.float() + mapped.float(), seen.float() - mapped.float()
        together.addmm_(total.T, total)
        apart.addmm_(difference.T, difference)
    variances, axes = torch.linalg.eigh(together + apart)
    whiten = axes / (variances + _RIDGE * variances.mean()).sqrt()
    correlations, directions = torch.linalg.eigh(whiten.T @ (together - apart) @ whiten)
    basis = (whiten @ directions * correlations.clamp(min=0).sqrt())[:, -LAYOUT_SIZE:]
    return torch.div(basis, basis.norm() / math.sqrt(LAYOUT_SIZE))


def turned_towards(basis: Tensor, other: Tensor) -> Tensor:
    """`basis` with its axes as near to the other's as leaves all inner products unchanged."""
    left, _, right = torch.linalg.svd(basis.T @ other)
    return torch.matmul(basis, left @ right)
