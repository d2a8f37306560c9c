"""Trains the matcher: seeded, resumable, on a CPU or a GPU."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..imagery import Ground, generated_grounds, load_sets
from ..views import GroundSampler
from .loss import Batch, draw_batch, placing_loss
from .network import MatcherNetwork, export_matcher

logger = logging.getLogger(__name__)

_GROUPS_PER_STEP = 4
_STEPS_PER_CHECKPOINT = 1000
_WARM_UP_STEPS = 100
_LEARNING_RATE = 5e-3


def train_matcher(
    train_dir: Path,
    output_dir: Path,
    steps: int,
    seed: int = 0,
    generated: int = 160,
    on_step: Callable[[int], None] | None = None,
) -> dict[str, float]:
    """Write `output_dir`/matcher.onnx, and return the share of held-back patches placed, by set.

    A run continues from the checkpoint that `output_dir` holds, if it holds one.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    network = MatcherNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _Optimiser(network)
    checkpoint = output_dir / "matcher.checkpoint"
    done = _resume(checkpoint, network, optimiser) if checkpoint.exists() else 0

    sets = load_sets(train_dir, "train")
    if generated:
        sets["generated"] = generated_grounds(generated, "train")
    sampler, held_back = GroundSampler(sets), load_sets(train_dir, "held-back")
    for step in range(done + 1, steps + 1):
        batch = draw_batch(np.random.default_rng([seed, step]), sampler, _GROUPS_PER_STEP)
        # The last steps use the fixed batch statistics that the export will have.
        network.train(step < 0.92 * steps)
        _score(network, batch, device)[0].backward()  # type: ignore[no-untyped-call]
        optimiser.step(min(step / _WARM_UP_STEPS, 1.0, 1.5 * (1 - step / steps) + 0.01))
        if step % _STEPS_PER_CHECKPOINT == 0 or step == steps:
            _save(checkpoint, network, optimiser, step)
            logger.info("step %d: placed %s", step, evaluate(network, held_back, device))
        if on_step:
            on_step(step)
    export_matcher(network, output_dir / "matcher.onnx")
    return evaluate(network, held_back, device)


@torch.no_grad()
def evaluate(
    network: MatcherNetwork, sets: Mapping[str, Sequence[Ground]], device: torch.device
) -> dict[str, float]:
    """The share of augmented patches placed among 4,356 places, on fixed draws from each set."""
    shares = {}
    for name, grounds in sets.items():
        batch = draw_batch(np.random.default_rng(0), GroundSampler({name: grounds}), groups=16)
        shares[name] = round(float(_score(network.eval(), batch, device)[1]), 3)
    return shares


def _score(network: MatcherNetwork, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.autocast(device.type, torch.bfloat16):
        on_map, seen = (
            network(images.to(device, memory_format=torch.channels_last))
            for images in (batch.maps, batch.views)
        )
        return placing_loss(on_map, seen, batch)


class _Optimiser:
    """Muon for the hidden kernels, where it learns more a step than Adam; Adam for the rest."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._kernels = [p for p in network.parameters() if p.dim() == 4 and p[0].numel() > 64]
        rest = [p for p in network.parameters() if all(p is not k for k in self._kernels)]
        # Muon takes only matrices: these share the kernels' memory.
        self._matrices = [nn.Parameter(_as_matrix(kernel.data)) for kernel in self._kernels]
        self.parts = [
            torch.optim.Muon(self._matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, weight_decay=0.0),
        ]

    def step(self, pace: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = _LEARNING_RATE * pace
            part.step()
        self._network.zero_grad()


def _as_matrix(channels_last_kernel: Tensor) -> Tensor:
    return channels_last_kernel.permute(0, 2, 3, 1).view(len(channels_last_kernel), -1)


def _save(path: Path, network: nn.Module, optimiser: _Optimiser, step: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    states = [part.state_dict() for part in optimiser.parts]
    partial = path.with_suffix(".partial")
    torch.save({"step": step, "network": network.state_dict(), "optimisers": states}, partial)
    partial.replace(path)


def _resume(path: Path, network: nn.Module, optimiser: _Optimiser) -> int:
    saved = torch.load(path, map_location="cpu", weights_only=True)
    network.load_state_dict(saved["network"])
    for part, state in zip(optimiser.parts, saved["optimisers"], strict=True):
        part.load_state_dict(state)
    return int(saved["step"])
