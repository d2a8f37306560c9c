"""What the matcher and a detector make of drawn views. It is computed once and kept on disk."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...engines.arrays import Floats
from ...engines.backend import load_engine
from ...engines.graph import SCORE_COLUMN
from ...engines.matcher import Matcher
from ...engines.model_folder import DETECTORS, file_names, load_detector
from ...maps.workers import Progress
from ..imagery import generated_grounds
from ..training_data import TrainingData
from ..views import GroundSampler
from .layout import fit_basis
from .network import GraphEmbedder
from .windows import View, draw_view, find_landmarks, map_from_camera_window

# The projection and the graphs learn from different views of the training ground, or the graphs
# would find the global node better than it is. `validation` holds further views of that ground.
Part = Literal["layout", "train", "validation", "held-back"]

_FORMAT_VERSION = 1
_MATCHER_NAME = file_names(DETECTORS[0])["matcher"]
_PARTS: tuple[Part, ...] = ("layout", "train", "validation", "held-back")
_MOST_VIEWS = {"validation": 300, "held-back": 600}


class Examples(NamedTuple):
    """N pairs of matching windows. Where the first axis has two entries, the camera's is first."""

    layouts: Tensor  # (2, N, LAYOUT_SIZE)
    landmarks: Tensor  # (2, N, 5, 70)
    map_from_camera: Tensor  # (N, 2, 3), between the places of their landmarks
    views: Tensor  # (N,) which view each was cut from
    scenes: Tensor  # (N,) which piece of ground

    def select(self, which: Tensor) -> "Examples":
        return Examples(*(both[:, which] for both in self[:2]), *(one[which] for one in self[2:]))

    @property
    def have_landmarks(self) -> Tensor:
        """(2, N)"""
        return self.landmarks[:, :, 0, SCORE_COLUMN] > 0

    @property
    def unrelated(self) -> Tensor:
        """(N, N). Other windows of one view overlap the right one: neither right nor wrong."""
        return self.views[:, None] != self.views


def load_matcher(models_dir: Path) -> Matcher:
    """From a folder that may not hold a graph network yet."""
    return Matcher(load_engine(models_dir / _MATCHER_NAME))


@dataclass(frozen=True)
class ExampleStore:
    """Each file in `folder` is named for all that went into it, so none can be out of date."""

    folder: Path
    data: TrainingData
    models_dir: Path
    views: int  # to train the graphs on; the projection gets twice as many
    generated: int
    seed: int
    report: Progress

    def key(self, detector: str | None = None) -> str:
        names = file_names(detector) if detector else {"matcher": _MATCHER_NAME}
        recipe = (_FORMAT_VERSION, self.data.digest, self.views, self.generated, self.seed)
        digest = hashlib.sha256(repr(recipe).encode())
        for role, name in names.items():
            if role != "graph":
                digest.update((self.models_dir / name).read_bytes())
        return digest.hexdigest()[:12]

    @cached_property
    def scenes(self) -> Mapping[str, int]:
        """The classes of the classification loss. All other ground is class 0."""
        names = [ground.name for grounds in self.data.train.values() for ground in grounds]
        return {name: index for index, name in enumerate(dict.fromkeys(["", *names]))}

    def projection(self) -> Tensor:
        def fit() -> dict[str, Floats]:
            batches = (torch.from_numpy(view.windows) for view in self._draw("layout"))
            return {"projection": fit_basis(batches).numpy()}

        return torch.from_numpy(self._kept(f"projection-{self.key()}", fit)["projection"])

    @torch.no_grad()
    def examples(self, part: Part, detector: str, network: GraphEmbedder) -> Examples:
        """With the global nodes of `network`, and on its device."""

        views = self._views(part)

        def detect() -> dict[str, Floats]:
            finder, rows = load_detector(self.models_dir, detector), []
            for view in views:
                rows.append(find_landmarks(view, finder))
                self.report(f"Running {detector} on {part} views", len(rows), len(views))
            return {"rows": np.concatenate(rows, axis=1)}

        def put(array: Floats) -> Tensor:
            return torch.from_numpy(array).to(network.projection.device)

        rows = self._kept(f"{part}-{detector}-{self.key(detector)}", detect)["rows"]
        each = views[0].windows.shape[1]
        layouts = [network.layouts(put(view.windows).float().flatten(0, 1)) for view in views]
        return Examples(
            torch.cat([both.view(2, each, -1) for both in layouts], dim=1),
            put(rows).float(),
            put(np.concatenate([map_from_camera_window(view) for view in views])),
            put(np.arange(len(views)).repeat(each)),
            put(np.repeat([self.scenes.get(view.scene, 0) for view in views], each)),
        )

    @cached_property
    def _training_sampler(self) -> GroundSampler:
        sets = dict(self.data.train)
        if self.generated:
            sets["generated scenes"] = generated_grounds(self.generated, "train")
        return GroundSampler(sets)

    def _views(self, part: Part) -> list[View]:
        def draw() -> dict[str, Floats]:
            columns = zip(*self._draw(part), strict=True)
            return dict(zip(View._fields, map(np.array, columns), strict=True))

        columns = self._kept(f"{part}-{self.key()}", draw)
        return [View(*row) for row in zip(*(columns[name] for name in View._fields), strict=True)]

    def _draw(self, part: Part) -> Iterator[View]:
        held_back = part == "held-back"
        sampler = GroundSampler(self.data.held_back) if held_back else self._training_sampler
        # Every run is scored on the same views, whatever its seed.
        rng = np.random.default_rng([0 if held_back else self.seed, _PARTS.index(part)])
        matcher = load_matcher(self.models_dir)
        count = (
            2 * self.views
            if part == "layout"
            else min(self.views, _MOST_VIEWS.get(part, self.views))
        )
        for done in range(1, count + 1):
            yield draw_view(rng, sampler, matcher, 8 if part in _MOST_VIEWS else 16)
            self.report(f"Describing {part} views", done, count)

    def _kept(self, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.folder / f"{name}.npz"
        try:
            with np.load(path) as stored:
                return dict(stored)
        except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
            arrays = make()
        self.folder.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".partial.npz"), **arrays)
        path.with_suffix(".partial.npz").replace(path)
        return arrays
