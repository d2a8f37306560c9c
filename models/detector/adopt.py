"""Brings a detector that was trained with Ultralytics' own tools into a model folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Detect
from ultralytics.nn.tasks import torch_safe_load

from ...engines.detector import CLASS_NAMES
from ...engines.errors import InputError
from .network import Flown, Stage
from .taxonomy import class_indices
from .yolov8 import Yolov8, flown_stage

# A standardised tile is spread over 0-1 like a photograph. No data becomes Ultralytics' own grey.
_MID_GREY, _SPREAD = 114 / 255, 0.2


class Adopted(Flown):
    name = Yolov8.name
    licence = Yolov8.licence
    architecture = "an Ultralytics model trained elsewhere"

    def __init__(self, path: Path, renames: Mapping[str, str]) -> None:
        self._yolo = _load(path)
        names = self._yolo.names
        self._ours = class_indices([str(names[i]) for i in range(len(names))], renames)
        self.class_names = [CLASS_NAMES[index] for index in np.unique(self._ours) if index >= 0]

    def stages(self) -> dict[str, Stage]:
        first = next(m for m in self._yolo.modules() if isinstance(m, nn.Conv2d))
        prepare, report = _AsPhotograph(first.in_channels), _OurClasses(self._ours.tolist())
        return {"detector": flown_stage(self._yolo, prepare, report)}


class _AsPhotograph(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self._channels = channels

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat([(_MID_GREY + _SPREAD * image).clamp(0, 1)] * self._channels, dim=1)


class _OurClasses(nn.Module):
    """Each of our classes takes the best score among those of the model that stand for it."""

    theirs: Tensor
    stands_for: Tensor

    def __init__(self, ours: list[int]) -> None:
        super().__init__()
        kept = torch.tensor(ours) >= 0
        stands_for = torch.arange(len(CLASS_NAMES))[:, None] == torch.tensor(ours)[kept]
        self.register_buffer("theirs", kept.nonzero()[:, 0])
        self.register_buffer("stands_for", stands_for.float()[..., None])

    def forward(self, chances: Tensor) -> Tensor:
        return (chances.index_select(1, self.theirs)[:, None] * self.stands_for).amax(dim=2)


def _load(path: Path) -> Any:
    with TemporaryDirectory() as folder:
        # Ultralytics rewrites some file names, and downloads what it then cannot find.
        plain = shutil.copyfile(path, Path(folder) / "model.pt")
        try:
            # A .pt is a pickle: this builds known kinds of layer, and runs nothing else.
            saved, _ = torch_safe_load(plain, safe_only=True)  # type: ignore[no-untyped-call]
            yolo = (saved.get("ema") or saved["model"]).float()
            head = yolo.model[-1]
        except Exception as error:  # damaged and foreign files fail in many ways
            raise InputError(
                f"{path} is not an Ultralytics checkpoint made of standard layers. Give the "
                "best.pt or last.pt that `yolo detect train` wrote."
            ) from error
    if type(head) is not Detect or head.cv2 is None:
        raise InputError(
            f"{path} has no plain detection head: its last layer is {type(head).__name__}. Give "
            "the best.pt or last.pt that `yolo detect train` wrote."
        )
    head.end2end = False  # that head picks its boxes inside the graph, and drops their features
    head.shape = None  # it may have cached its anchors in half precision
    return yolo
