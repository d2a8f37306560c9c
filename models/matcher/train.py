"""Trains the matcher: seeded, resumable, on a CPU or a GPU."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..imagery import Ground, generated_grounds, load_sets
from ..optimiser import Optimiser, resume, save_checkpoint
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
    optimiser = Optimiser(network)
    state = {"network": network, **optimiser.parts}
    checkpoint = output_dir / "matcher.checkpoint"
    done = resume(checkpoint, state)

    sets = load_sets(train_dir, "train")
    if generated:
        sets["generated"] = generated_grounds(generated, "train")
    sampler, held_back = GroundSampler(sets), load_sets(train_dir, "held-back")
    for step in range(done + 1, steps + 1):
        batch = draw_batch(np.random.default_rng([seed, step]), sampler, _GROUPS_PER_STEP)
        # The last steps use the fixed batch statistics that the export will have.
        network.train(step < 0.92 * steps)
        _score(network, batch, device)[0].backward()  # type: ignore[no-untyped-call]
        pace = min(step / _WARM_UP_STEPS, 1.0, 1.5 * (1 - step / steps) + 0.01)
        optimiser.step(_LEARNING_RATE * pace)
        if step % _STEPS_PER_CHECKPOINT == 0 or step == steps:
            save_checkpoint(checkpoint, state, step)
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
