"""Trains either detector: seeded, resumable, on a CPU or a GPU."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ...engines.detector import TILE_PX
from ...engines.errors import InputError
from ..optimiser import Optimiser, Stateful, resume, save_checkpoint
from .crops import CROP_PX, Crop
from .data import TrainingData
from .network import Network, as_detector, export_detector
from .restore import can_restore, restore
from .self_label import POSSIBLE

logger = logging.getLogger(__name__)

_CROPS_PER_STEP = 16
_CALIBRATION_STEPS = 6  # this many steps' crops set the normalisations of a restored network
_STEPS_PER_CHECKPOINT = 500
_WARM_UP_STEPS = 60
# Shares of a run after which the network labels more imagery for itself.
_LABEL_AT, _LABEL_AT_IF_TRAINED = (0.3, 0.5, 0.72), (0.0,)
# Small crops teach more a second, but every cell of one sees an edge, and a network that knows only
# those takes whole fields for sports grounds. So from here on, every other step has flight's tiles.
_TILES_FROM, _TILES_FROM_IF_TRAINED = 0.6, 0.0


@dataclass(frozen=True)
class Recipe:
    detector: str
    steps: int
    seed: int = 0
    backbone: str = "compact"  # of Faster R-CNN
    start: Path | None = None  # a model folder to start from, if it holds the same network
    learning_rate: float = 3e-3


def build_network(detector: str, backbone: str = "compact") -> Network:
    """Imports only what it builds, so that Faster R-CNN needs no Ultralytics."""
    if detector == "yolov8":
        from .yolov8 import Yolov8

        return Yolov8()
    from .rcnn import FasterRcnn

    return FasterRcnn(backbone)


def train_detector(
    data: TrainingData,
    output_dir: Path,
    recipe: Recipe,
    device: torch.device,
    on_step: Callable[[int], None] | None = None,
) -> None:
    """Write the detector into `output_dir`. A checkpoint there is continued."""
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.detector, recipe.backbone)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # The network as it was when it last labelled, kept for resuming.
    teacher = build_network(recipe.detector, recipe.backbone)
    optimiser = Optimiser(network)
    start = recipe.start if recipe.start and can_restore(network, recipe.start) else None
    if recipe.start and not start:
        logger.info("%s holds no %s: starting from scratch.", recipe.start, network.architecture)
    checkpoint = output_dir / f"{recipe.detector}.checkpoint"
    # What must stay the same for a run to continue. It may be made longer, or moved.
    settings = f"{replace(recipe, steps=0, start=None)}, {not recipe.start}, {data.summary()}"
    state: Stateful = {"network": network, "teacher": teacher, **optimiser.parts}
    done = resume(checkpoint, state, settings)

    def draw(step: int, count: int, crop_px: int = CROP_PX) -> list[Crop]:
        return data.draw(np.random.default_rng([recipe.seed, step]), count, crop_px)

    if start and not done:
        typical = draw(0, _CALIBRATION_STEPS * _CROPS_PER_STEP)
        restore(network, start, lambda: _loss(network, typical, device))
    shares = _LABEL_AT_IF_TRAINED if start else _LABEL_AT
    label_after = [int(share * recipe.steps) for share in shares]
    tiles_after = (_TILES_FROM_IF_TRAINED if start else _TILES_FROM) * recipe.steps
    losses = []
    for step in range(done + 1, recipe.steps + 1):
        if step - 1 in label_after:
            teacher.load_state_dict(network.state_dict())
        if step - 1 in label_after or step - 1 == done > label_after[0]:
            data.label_with(as_detector(teacher, device, POSSIBLE))
        if step > tiles_after and step % 2:
            crops = draw(step, -(-_CROPS_PER_STEP * CROP_PX**2 // TILE_PX**2), TILE_PX)
        else:
            crops = draw(step, _CROPS_PER_STEP)
        loss = _loss(network, crops, device)
        if not loss.isfinite():
            raise InputError(f"Training diverged at step {step}. Give a lower --learning-rate.")
        loss.backward()
        losses.append(loss.item())
        pace = min(step / _WARM_UP_STEPS, 1.15 * (1 - step / recipe.steps) + 0.01, 1.0)
        optimiser.step(recipe.learning_rate * pace)
        if step % _STEPS_PER_CHECKPOINT == 0 or step == recipe.steps:
            save_checkpoint(checkpoint, state, step, settings)
            logger.info("step %d: loss %.2f", step, np.mean(losses[-100:]))
        if on_step:
            on_step(step)
    export_detector(network, output_dir)


def _loss(network: Network, crops: Sequence[Crop], device: torch.device) -> torch.Tensor:
    images = torch.from_numpy(np.stack([crop.image for crop in crops])[:, None])
    return network.loss(images.to(device, memory_format=torch.channels_last), crops)
