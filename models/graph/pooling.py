"""Pools a graph's nodes, once for each region of its window.

Each takes (B, K, C) nodes and (B, R, K) memberships, from 0 to 1, and gives (B, R, C). With one
region, to which every node present belongs wholly, they are the paper's.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from .variant import Pooling

_MOST_POWER = 6.0
_GEM_FLOOR, _GEM_RANGE = 0.5, 2.0  # the greatest power of either end is well inside FP16's range


def memberships(centres: Tensor, side: int) -> Tensor:
    """(B, K, 2) places, in windows from the centre, to their (B, side**2, K) nearness to each."""
    if side == 1:
        return torch.ones_like(centres[:, None, :, 0])
    middles = (torch.arange(side).to(centres) - (side - 1) / 2)[:, None]
    # Soft, so that a landmark moved by a wrong heading or height still counts where it was.
    x, y = ((-((centres[:, None, :, axis] * side - middles) ** 2) * 1.5).exp() for axis in (0, 1))
    return (y[:, :, None] * x[:, None]).flatten(1, 2)


def generalised_mean(values: Tensor, members: Tensor, power: Tensor) -> Tensor:
    """Of positive values."""
    # Exp and Log are vectorised in ONNX Runtime; Pow with a fractional power is not.
    return (_mean((values.log() * power).exp(), members).log() / power).exp()


class GemPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, nodes: Tensor, members: Tensor) -> Tensor:
        values = _GEM_FLOOR + _GEM_RANGE * nodes.sigmoid()
        pooled = generalised_mean(values, members, self.power.clamp(1.0, _MOST_POWER))
        return (pooled - _GEM_FLOOR) * (4 / _GEM_RANGE) - 2  # small inputs come out as they went in


class MeanPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, nodes: Tensor, members: Tensor) -> Tensor:
        return _mean(nodes, members)


class GruPooling(nn.Module):
    """Reads the nodes in order. A region's state moves as far as the node belongs to it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_node = nn.Linear(channels, 3 * channels)
        self.from_state = nn.Linear(channels, 3 * channels)

    def forward(self, nodes: Tensor, members: Tensor) -> Tensor:
        state = nodes.new_zeros(*members.shape[:2], nodes.shape[2])
        for node, share in zip(self.from_node(nodes).unbind(1), members.unbind(2), strict=True):
            reset, keep, new = node[:, None].chunk(3, -1)
            state_reset, state_keep, state_new = self.from_state(state).chunk(3, -1)
            proposed = (new + (reset + state_reset).sigmoid() * state_new).tanh()
            state = state + share[..., None] * (-keep - state_keep).sigmoid() * (proposed - state)
        return state


POOLINGS: Mapping[Pooling, Callable[[int], nn.Module]] = {
    "gem": GemPooling,
    "mean": MeanPooling,
    "gru": GruPooling,
}


def _mean(values: Tensor, members: Tensor) -> Tensor:
    return members / members.sum(-1, keepdim=True) @ values
