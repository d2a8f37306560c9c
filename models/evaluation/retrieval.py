"""Scores a model folder on a cross-view benchmark's test split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...engines.arrays import Floats
from ...engines.errors import InputError
from ...engines.model_folder import ModelFolder
from ...maps.workers import Progress
from ..cross_view import Pictures, Positions, Task
from .embedding import PictureEmbedder, similarities
from .metrics import JUNK, distance_figures, ranking_figures

MOST_PAIRS = 2**28  # 1 GB of scores; the largest of the four benchmarks has 42 million

_PICTURES_AT_ONCE = 64


@dataclass(frozen=True)
class Result:
    part: str
    direction: str
    queries: int
    gallery: int
    figures: Mapping[str, float]  # each from 0 to 1


def evaluate_tasks(
    tasks: Sequence[Task],
    positions: Positions | None,
    models: ModelFolder,
    turns: int,
    threads: int,
    report: Progress,
) -> list[Result]:
    """Holds the satellite's embeddings and one score a pair, never the drone's many embeddings."""
    for task in tasks:
        _require_scorable(task, positions)
    embedder = PictureEmbedder(models, turns)
    with ThreadPoolExecutor(threads, "evaluate") as pool:

        def each(work: Callable[[Path], Floats], paths: list[Path], stage: str) -> Iterator[Floats]:
            for start in range(0, len(paths), _PICTURES_AT_ONCE):
                results = pool.map(work, paths[start : start + _PICTURES_AT_ONCE])
                for done, result in enumerate(results, start + 1):
                    report(stage, done, len(paths))
                    yield result

        def scores(task: Task) -> Floats:
            sides = (
                (task.queries, task.gallery) if task.from_drone else (task.gallery, task.queries)
            )
            drone, satellite = ([path for _, path in _listed(side)] for side in sides)
            stage = f"{task.part} {task.direction}".strip()
            tiles = np.stack(list(each(embedder.satellite, satellite, f"{stage}: satellite")))
            rows = each(lambda p: similarities(embedder.drone(p), tiles), drone, f"{stage}: drone")
            table = np.fromiter(rows, np.dtype((np.float32, (len(tiles),))), len(drone))
            return table if task.from_drone else table.T

        return [score_task(task, scores(task), positions) for task in tasks]


def score_task(task: Task, scores: Floats, positions: Positions | None) -> Result:
    queries, gallery = ([place for place, _ in _listed(s)] for s in (task.queries, task.gallery))
    figures, leaders = ranking_figures(scores, queries, gallery)
    if positions is not None:
        queries_deg, gallery_deg = (
            np.array([positions.get(place, (np.nan, np.nan)) for place in places])
            for places in (queries, gallery)
        )
        figures |= distance_figures(queries_deg, gallery_deg[leaders])
    return Result(task.part, task.direction, len(queries), len(gallery), figures)


def _listed(pictures: Pictures) -> list[tuple[str, Path]]:
    return [(place, path) for place, paths in pictures.items() for path in paths]


def _require_scorable(task: Task, positions: Positions | None) -> None:
    """Before the hours of work, not after them."""
    queries, gallery = _listed(task.queries), _listed(task.gallery)
    if len(queries) * len(gallery) > MOST_PAIRS:
        raise InputError(
            f"{len(queries):,} queries by {len(gallery):,} gallery pictures is more than the "
            f"limit of {MOST_PAIRS:,} pairs. Divide the queries among several folders."
        )
    places = task.gallery.keys() - {JUNK}
    if not places & task.queries.keys():
        raise InputError(
            f"No {task.direction} query has its place in the gallery. A place's folder must have "
            "the same name in both."
        )
    if positions is not None and (missing := (places | task.queries.keys()) - positions.keys()):
        raise InputError(
            f"Dense_GPS_ALL.txt has no position for place {min(missing)}. Copy the whole file "
            "from DenseUAV, or remove it to go without SDM and MA."
        )
