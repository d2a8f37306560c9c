"""How much a pack's FAISS index loses against an exact search of its stored embeddings."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from pilotage.engines.arrays import Floats
from pilotage.engines.detector import Landmarks
from pilotage.engines.graph import GraphNetwork
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.archive import Archive
from pilotage.maps.blocks import WINDOWS, block_member
from pilotage.maps.geodesy import distance_m
from pilotage.maps.pack import MapPack
from pilotage.maps.windows import centres_m, decode_windows
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.frame import Frame
from pilotage.service.localization.pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION
from pilotage.service.localization.records import Observation
from pilotage.service.localization.retrieval import retrieve
from pilotage.service.localization.view import View, make_view

from .report import Figure

Sighting = tuple[Observation, tuple[float, float]]  # and the true latitude and longitude
Found = tuple[Floats, Floats]  # as from TileIndex.search

_RIGHT_M = 35.0
_CANDIDATES = 4
_BLOCKS_AT_ONCE = 16


def is_right(place: tuple[float, float], truth: tuple[float, float]) -> bool:
    return bool(distance_m(*place, *truth) <= _RIGHT_M)


@dataclass(frozen=True)
class LookUp:
    """One frame, levelled by its sensors' heading and height, errors included."""

    view: View
    landmarks: Landmarks
    graph: GraphNetwork
    truth_m: tuple[float, float]

    def rank(self, search: Any) -> int | None:
        """Where the true place comes among the candidates, if `search` answers for the index."""
        level: Any = SimpleNamespace(index=SimpleNamespace(search=search))
        view = replace(self.view, level=level)
        candidates = retrieve(view, self.landmarks or None, self.graph, _CANDIDATES, None)
        errors_m = [math.dist(each.pose[POSITION], self.truth_m) for each in candidates]
        return next((n for n, error_m in enumerate(errors_m) if error_m <= _RIGHT_M), None)


def look_ups(
    pack: MapPack, models: ModelFolder, sightings: Sequence[Sighting], camera: Camera
) -> Iterator[LookUp]:
    """Of the frames that the finest level serves."""
    matcher, detector, graph = models.matcher(), models.detector(), models.graph()
    for seen, truth in sightings:
        assert seen.image is not None and seen.height and seen.attitude
        pose = np.zeros(POSE_SIZE)
        pose[HEADING] = math.radians(seen.attitude.yaw_deg or 0.0)
        pose[LOG_HEIGHT] = math.log(seen.height.metres)
        view = make_view(Frame(seen.image, camera, seen.attitude), pose, pack, matcher)
        if isinstance(view, View) and view.level is pack.levels[0]:
            landmarks = detector.detect(view.grey, view.valid)
            yield LookUp(view, landmarks, graph, pack.frame.to_grid(*truth))


def search_exactly(pack: MapPack, queries: Floats, k: int) -> Found:
    """One pass over the finest level's embeddings, which need not fit in memory."""
    level, keys = pack.levels[0], sorted(pack.levels[0].keys)
    best = np.full((len(queries), k), -np.inf, np.float32)
    best_m = np.zeros((len(queries), k, 2))
    with closing(Archive.open(pack.path)) as archive:
        for first in range(0, len(keys), _BLOCKS_AT_ONCE):
            names = (block_member(0, key, WINDOWS) for key in keys[first : first + _BLOCKS_AT_ONCE])
            corners_cell, embeddings = decode_windows(b"".join(map(archive.read, names)))
            scores, places_m = queries @ embeddings.T, centres_m(corners_cell, level.gsd_m)
            rows = np.flatnonzero(scores.max(axis=1, initial=-np.inf) > best.min(axis=1))
            while len(rows):  # each turn, a row's best score displaces the worst that it holds
                top, worst = scores[rows].argmax(axis=1), best[rows].argmin(axis=1)
                better = scores[rows, top] > best[rows, worst]
                rows, top, worst = rows[better], top[better], worst[better]
                best[rows, worst], best_m[rows, worst] = scores[rows, top], places_m[top]
                scores[rows, top] = -np.inf
    order = np.argsort(-best, axis=1)
    return np.take_along_axis(best, order, 1), np.take_along_axis(best_m, order[..., None], 1)


def recall(
    pack: MapPack, models: ModelFolder, sightings: Sequence[Sighting], camera: Camera
) -> Iterator[Figure]:
    asked: list[tuple[Floats, Found]] = []

    def by_index(queries: Floats, k: int, within: None) -> Found:
        asked.append((queries, pack.levels[0].index.search(queries, k)))
        return asked[-1][1]

    frames = list(look_ups(pack, models, sightings, camera))
    ranks = [frame.rank(by_index) for frame in frames]
    queries = np.concatenate([queries for queries, _ in asked])
    found_m = np.concatenate([found[1] for _, found in asked])
    scores, exact_m = search_exactly(pack, queries, found_m.shape[1])
    cuts = np.cumsum([len(queries) for queries, _ in asked])[:-1]
    answers = zip(np.split(scores, cuts), np.split(exact_m, cuts), strict=True)
    exact_ranks = [frame.rank(lambda *_: next(answers)) for frame in frames]

    for count in (1, _CANDIDATES):
        share, exact = (
            float(np.mean([rank is not None and rank < count for rank in each]))
            for each in (ranks, exact_ranks)
        )
        yield Figure(f"recall at {count} of {len(frames)} frames: exact search", exact)
        yield Figure(f"recall at {count} of {len(frames)} frames: FAISS", share, least=exact - 0.02)
    kept = (found_m == exact_m[:, :1]).all(axis=2).any(axis=1)
    yield Figure("windows whose nearest neighbour FAISS returns", float(kept.mean()))
