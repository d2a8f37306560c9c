"""Trains the detector from scratch: seeded, resumable, on a CPU or a GPU."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from ...engines.backend import load_engine
from ..optimiser import Optimiser, resume, save_checkpoint
from .data import TrainingData
from .evaluate import generated_ap50
from .loss import DetectionLoss
from .network import FlightDetector, build_yolov8, export_detector
from .self_label import TorchEngine

logger = logging.getLogger(__name__)

_CROPS_PER_STEP = 16
_STEPS_PER_CHECKPOINT = 1300
_WARM_UP_STEPS = 60
_LEARNING_RATE = 3e-3
_SELF_LABEL_AT = (0.45, 0.72)  # shares of the run


def train_detector(
    data_dir: Path,
    output_dir: Path,
    steps: int,
    seed: int = 0,
    generated: int = 80,
    on_step: Callable[[int], None] | None = None,
) -> dict[str, float]:
    """Write `output_dir`/yolov8.onnx, and return its AP50 by class on held-back generated ground.

    `data_dir` holds `landmarks/` and `train/`, and `generated` counts the scenes to add to them.
    A run continues from the checkpoint that `output_dir` holds, if it holds one.
    """
    data = TrainingData(data_dir, generated)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    yolo = build_yolov8().to(device, memory_format=torch.channels_last).train()
    teacher = build_yolov8()  # the network as it was when it last labelled, kept for resuming
    optimiser, loss_of = Optimiser(yolo), DetectionLoss(yolo)
    state = {"network": yolo, "teacher": teacher, **optimiser.parts}
    checkpoint, model_path = output_dir / "yolov8.checkpoint", output_dir / "yolov8.onnx"
    done = resume(checkpoint, state)

    def label() -> None:
        data.label_with(TorchEngine(FlightDetector(teacher).eval(), device))

    label_after = [max(int(share * steps), 1) for share in _SELF_LABEL_AT]
    if label_after[0] <= done < steps:
        label()
    losses = []
    for step in range(done + 1, steps + 1):
        crops = data.draw(np.random.default_rng([seed, step]), _CROPS_PER_STEP)
        images = torch.from_numpy(np.stack([crop.image for crop in crops])[:, None])
        with torch.autocast(device.type, torch.bfloat16):
            outputs = yolo(images.to(device, memory_format=torch.channels_last))
        loss = loss_of(outputs, crops)
        loss.backward()  # type: ignore[no-untyped-call]
        losses.append(loss.item())
        pace = min(step / _WARM_UP_STEPS, 1.15 * (1 - step / steps) + 0.01, 1.0)
        optimiser.step(_LEARNING_RATE * pace)
        if step in label_after:
            teacher.load_state_dict(yolo.state_dict())
            label()
        if step % _STEPS_PER_CHECKPOINT == 0 and step < steps:
            save_checkpoint(checkpoint, state, step)
            export_detector(yolo, model_path)
            logger.info("step %d: loss %.2f", step, np.mean(losses[-100:]))
        if on_step:
            on_step(step)
    save_checkpoint(checkpoint, state, max(steps, done))
    export_detector(yolo, model_path)
    return generated_ap50(load_engine(model_path), scenes=-(-generated // 4))
