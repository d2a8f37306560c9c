"""The built-in inputs on which an engine is judged: what the networks get from generated ground.

Noise would not do. It excites nothing in a detector, and tells nothing of the largest values.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableSequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ..engines.agreement import Tensors, noise_inputs
from ..engines.arrays import Floats, Image, Mask
from ..engines.backend import imposing
from ..engines.graph import POOL_CELLS, WINDOW_CELLS
from ..engines.matcher import CELL_PX, TILE_PX
from ..engines.model_folder import DETECTORS, ModelFolder, file_names
from ..engines.onnx_runtime import OnnxRuntimeEngine
from ..maps.synthetic import Season, World

_SEEDS = (3, 5)  # of a town, and of open country
_GSD_M = 0.6
_CORNER_STEP_CELLS = 4 * POOL_CELLS


class Listener(OnnxRuntimeEngine):
    """Runs a model on the CPU in FP32, and keeps its inputs under its path in `heard`."""

    def __init__(
        self, heard: Mapping[Path, MutableSequence[Tensors]], model_path: Path, threads: int
    ) -> None:
        super().__init__(model_path, threads)
        self._heard = heard[model_path]

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        self._heard.append({name: array.copy() for name, array in inputs.items()})
        return super().run(inputs)


def every_detector(models: ModelFolder) -> list[ModelFolder]:
    """The folder with each detector that it holds in full, its present one first."""
    held = [
        name
        for name in DETECTORS
        if all((models.path / file).is_file() for file in file_names(name).values())
    ]
    return [models, *(models.with_detector(name) for name in held if name != models.detector_name)]


def sample_inputs(models: ModelFolder) -> dict[Path, list[Tensors]]:
    """For each of the folder's files, by listening to the flight's own code on the CPU."""
    heard: dict[Path, list[Tensors]] = defaultdict(list)
    with imposing(partial(Listener, heard)):
        matcher, detector, graph = models.matcher(), models.detector(), models.graph()
    starts = np.arange(0, TILE_PX // CELL_PX - WINDOW_CELLS // 2, _CORNER_STEP_CELLS)
    corners_cell = np.stack(np.meshgrid(starts, starts), axis=-1).reshape(-1, 2)
    for grey, valid in _pictures():
        graph.embed(matcher.describe(grey, valid), detector.detect(grey, valid), corners_cell)
    # A second stage does not run if a user's detector proposes nothing in any of the pictures.
    return {
        path: heard[path] or noise_inputs(OnnxRuntimeEngine(path, 1).input_shapes)
        for path in models.files.values()
    }


def _pictures() -> Iterator[tuple[Image, Mask]]:
    town, country = (
        cv2.cvtColor(
            World(seed).render(0, 0, TILE_PX, TILE_PX, _GSD_M, Season.AUTUMN).bgr,
            cv2.COLOR_BGR2GRAY,
        )
        for seed in _SEEDS
    )
    whole = np.ones(town.shape, bool)
    yield town, whole
    yield country, whole
    rows, columns = np.indices(town.shape) - TILE_PX // 2
    footprint = (np.abs(rows + columns) < TILE_PX // 2) & (np.abs(rows - columns) < TILE_PX // 3)
    yield (255 - town) * footprint, footprint  # turned, and with a thermal camera's tones
    yield (town > town.mean()) * np.uint8(255), whole  # the harshest light
    yield (town > np.quantile(town, 0.998)) * np.uint8(255), whole  # lamps at night: the peaks
    yield np.full_like(town, 128), whole  # a lens cap
