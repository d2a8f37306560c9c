"""Trains the matcher: seeded, resumable, on a CPU or a GPU, and judged on held-back ground."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ...maps.workers import Progress
from ..device import mixed_precision
from ..imagery import generated_grounds
from ..optimiser import Optimiser, Stateful, resume, save_checkpoint
from ..training_data import Sets, TrainingData
from ..views import GroundSampler
from .loss import Batch, draw_batch, placing_loss
from .network import MatcherNetwork, export_matcher
from .quantise import quantise_matcher
from .restore import restore_matcher

logger = logging.getLogger(__name__)

GENERATED = "generated seasons"

_GROUPS_PER_STEP = 4
_STEPS_PER_CHECKPOINT = 50
_WARM_UP_STEPS = 100
_SCRATCH_LEARNING_RATE = 5e-3
_LEARNING_RATE = 5e-4
_TRIAL_BATCHES = 16  # about 4,000 patches a set
_GENERATED_TRIAL_SCENES = 12
_LEAST_GAIN = 0.01  # on the user's own ground; less may be chance
_MOST_LOSS = 0.01  # on any one held-back set


@dataclass(frozen=True)
class Recipe:
    steps: int
    seed: int = 0
    generated: int = 0  # scenes to add to the imagery
    from_scratch: bool = False
    keep_worse: bool = False


@dataclass(frozen=True)
class Comparison:
    """By held-back set, the share of augmented patches placed among 4,356 places."""

    before: Mapping[str, float]
    after: Mapping[str, float]

    @property
    def is_better(self) -> bool:
        """On the user's own ground, and without forgetting how the seasons change other ground."""
        gains = {name: self.after[name] - share for name, share in self.before.items()}
        own = fmean(gain for name, gain in gains.items() if name != GENERATED)
        return own >= _LEAST_GAIN and min(gains.values()) >= -_MOST_LOSS


def train_matcher(
    data: TrainingData,
    start: Path,
    output: Path,
    recipe: Recipe,
    device: torch.device,
    report: Progress,
) -> tuple[Comparison, bool]:
    """Learn on from the matcher in the file `start`. Returns whether `output` was written, too.

    A run continues from the checkpoint beside `output`, if there is one.
    """
    torch.manual_seed(recipe.seed)
    original = _on(device, restore_matcher(start))
    network = _on(device, MatcherNetwork() if recipe.from_scratch else restore_matcher(start))
    optimiser = Optimiser(network)
    state: Stateful = {"network": network, **optimiser.parts}
    checkpoint = output.with_suffix(".checkpoint")
    origin = "" if recipe.from_scratch else hashlib.sha256(start.read_bytes()).hexdigest()
    signature = f"{data.digest} {origin} {recipe.seed} {recipe.generated}"
    if done := resume(checkpoint, state, signature):
        logger.info("Resuming after step %d.", done)

    sets = dict(data.train)
    if recipe.generated and done < recipe.steps:
        sets[GENERATED] = generated_grounds(recipe.generated, "train", report=report)
    sampler = GroundSampler(sets)
    peak_rate = _SCRATCH_LEARNING_RATE if recipe.from_scratch else _LEARNING_RATE
    warm_up_steps = min(_WARM_UP_STEPS, recipe.steps / 10)
    losses = []
    for step in range(done + 1, recipe.steps + 1):
        batch = draw_batch(np.random.default_rng([recipe.seed, step]), sampler, _GROUPS_PER_STEP)
        # The last steps use the fixed batch statistics that the export will have.
        network.train(recipe.from_scratch and step < 0.92 * recipe.steps)
        loss, _ = _score(network, batch, device)
        loss.backward()
        losses.append(loss.item())
        pace = min(step / warm_up_steps, 1.0, 1.5 * (1 - step / recipe.steps) + 0.01)
        optimiser.step(peak_rate * pace)
        if step % _STEPS_PER_CHECKPOINT == 0 or step == recipe.steps:
            save_checkpoint(checkpoint, state, step, signature)
            logger.info("Step %d of %d: loss %.2f", step, recipe.steps, np.mean(losses))
            losses.clear()
        report("Training", step, recipe.steps)

    if not recipe.from_scratch:
        # Halfway back to the start: that keeps the gain at home, and halves what is forgotten.
        for learned, first in zip(network.parameters(), original.parameters(), strict=True):
            learned.data.lerp_(first.data, 0.5)
    trials = {**data.held_back, GENERATED: generated_grounds(_GENERATED_TRIAL_SCENES, "held-back")}
    comparison = compare(original, network, trials, device, report)
    written = comparison.is_better or recipe.keep_worse or recipe.from_scratch
    if written:
        export_matcher(network, output)
        quantise_matcher(output, draw_batch(np.random.default_rng(0), sampler, 8).maps.numpy())
    return comparison, written


@torch.no_grad()
def compare(
    before: MatcherNetwork,
    after: MatcherNetwork,
    sets: Sets,
    device: torch.device,
    report: Progress,
) -> Comparison:
    """Both networks get the same draws, which no seed changes."""
    shares: tuple[dict[str, float], ...] = ({}, {})
    for number, (name, grounds) in enumerate(sets.items()):
        rng, sampler = np.random.default_rng(0), GroundSampler({name: grounds})
        batches = [draw_batch(rng, sampler, _GROUPS_PER_STEP) for _ in range(_TRIAL_BATCHES)]
        for network, by_set in zip((before.eval(), after.eval()), shares, strict=True):
            placed = [_score(network, batch, device)[1] for batch in batches]
            by_set[name] = float(torch.stack(placed).mean())
        report("Testing on held-back ground", number + 1, len(sets))
    return Comparison(*shares)


def _on(device: torch.device, network: MatcherNetwork) -> MatcherNetwork:
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _score(network: MatcherNetwork, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
    with mixed_precision(device):
        on_map, seen = (
            network(images.to(device, memory_format=torch.channels_last))
            for images in (batch.maps, batch.views)
        )
        return placing_loss(on_map, seen, batch)
