"""Proposes places: overlapping windows of a view look themselves up, then vote on where it lies."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...engines.arrays import Floats, Ints
from ...engines.detector import Landmarks
from ...engines.graph import POOL_CELLS, WINDOW_CELLS, GraphNetwork
from ...engines.matcher import CELL_PX
from . import stages
from .pose import HEADING, LOG_HEIGHT, POSITION, clockwise
from .view import View

Circle = tuple[float, float, float]  # east, north and radius in metres

_MOST_WINDOWS = 128
_SCOUTING_WINDOWS = 40
_LEAST_WINDOW_COVER = 0.3
_NEIGHBOURS = 6
_MOST_VOTES = 320  # the rest weigh little, and counting costs the square of this
_TEMPERATURE = 0.06
_VOTE_RADIUS_CELLS = 7.0
_SAME_PLACE_CELLS = 12.0
_SHORTLIST = 24
_CONTENDING_SHARE = 0.25  # of the best place's votes
_WINDOWS_AROUND = 64  # more than the map has under a view


@dataclass(frozen=True)
class Candidate:
    view: View
    shift_m: Floats  # from where the view was levelled to where it may lie
    score: float

    @property
    def pose(self) -> Floats:
        pose = self.view.pose.copy()
        pose[POSITION] += self.shift_m
        return pose

    @property
    def centre_m(self) -> Floats:
        return np.asarray(self.view.canvas.centre_m + self.shift_m)

    def repeats(self, other: "Candidate") -> bool:
        apart_m = np.hypot(*(self.shift_m - other.shift_m))
        return self.view is other.view and apart_m < _VOTE_RADIUS_CELLS * self.view.cell_m


def retrieve(
    view: View, landmarks: Landmarks | None, graph: GraphNetwork, count: int, within: Circle | None
) -> list[Candidate]:
    """The `count` best places, and as many again inside `within`.

    With `landmarks` None, the index is searched by the global node alone.
    """
    corners = _windows(view)
    if not len(corners):
        return []
    embeddings, centres_m = _embed(view, corners, landmarks, graph)
    candidates = []
    for circle in _circles(view, within):
        scores, found_m = view.level.index.search(embeddings, _NEIGHBOURS, circle)
        shortlist = _vote(view, scores, found_m - centres_m[:, None], max(count, _SHORTLIST))
        candidates += _recount(shortlist, embeddings, centres_m)[:count]
    return candidates


def promise(view: View, graph: GraphNetwork, within: Circle | None) -> float:
    """A cheap guess at the best score of `retrieve`, to choose among many views of one frame."""
    corners = _windows(view)
    corners = corners[corners.sum(axis=1) % 2 == 0][:_SCOUTING_WINDOWS]  # as on a chessboard
    if not len(corners):
        return 0.0
    embeddings, centres_m = _embed(view, corners, None, graph)
    best = []
    for circle in _circles(view, within):
        scores, found_m = view.level.index.search(embeddings, _NEIGHBOURS, circle)
        best += _vote(view, scores, found_m - centres_m[:, None], 1)
    return max((each.score for each in best), default=0.0)


def _embed(
    view: View, corners: Ints, landmarks: Landmarks | None, graph: GraphNetwork
) -> tuple[Floats, Floats]:
    """The windows' embeddings, and their centres on the ground."""
    stages.begin("embed")
    if landmarks is None:
        embeddings = graph.embed_global(view.cells, corners)
    else:
        embeddings = graph.embed(view.cells, landmarks, corners)
    stages.begin("look up")
    return embeddings, view.canvas.to_ground((corners[:, ::-1] + WINDOW_CELLS / 2) * CELL_PX - 0.5)


def _circles(view: View, within: Circle | None) -> list[Circle | None]:
    return [None] if within is None else [None, (*within[:2], within[2] + view.span_m)]


def _recount(shortlist: list[Candidate], embeddings: Floats, centres_m: Floats) -> list[Candidate]:
    """Reorders a close vote by how well every window agrees with each place.

    A frame with one strong edge has lookalikes everywhere, which win the windows on that edge. The
    other windows tell them apart, though none would pick the right place out of the whole map.
    """
    close = [each for each in shortlist if each.score >= _CONTENDING_SHARE * shortlist[0].score]
    if len(close) < 2:
        return shortlist
    view, middle_m = close[0].view, centres_m.mean(axis=0)
    radius_m = _VOTE_RADIUS_CELLS * view.cell_m
    reach_m = float(np.hypot(*(centres_m - middle_m).T).max()) + radius_m

    def merit(place: Candidate) -> float:
        east_m, north_m = middle_m + place.shift_m
        around = (east_m, north_m, reach_m)
        scores, found_m = view.level.index.search(embeddings, _WINDOWS_AROUND, around)
        apart = (found_m - centres_m[:, None] - place.shift_m) / radius_m
        nearness = np.maximum(1 - np.einsum("ijk,ijk->ij", apart, apart), 0)
        return place.score * float((nearness * np.nan_to_num(scores, neginf=0.0)).sum())

    # The places trade scores, which so stay comparable with those of other views.
    ranked = zip(sorted(close, key=merit, reverse=True), close, strict=True)
    return [replace(place, score=seat.score) for place, seat in ranked] + shortlist[len(close) :]


def distinct(candidates: list[Candidate], count: int) -> list[Candidate]:
    """The best `count`, no two at one place."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda each: -each.score):
        reach_m = _SAME_PLACE_CELLS * candidate.view.cell_m
        if all(np.hypot(*(candidate.centre_m - other.centre_m)) > reach_m for other in kept):
            kept.append(candidate)
            if len(kept) == count:
                break
    return kept


def carry_landmarks(landmarks: Landmarks, source: View, target: View) -> Landmarks:
    """Boxes found in one view of a frame, moved to a view at another heading or height."""
    change = target.pose - source.pose
    zoom = np.exp(change[LOG_HEIGHT]) * source.canvas.gsd_m / target.canvas.gsd_m
    turn = clockwise(-change[HEADING])  # rows run south, which reverses the sense
    middle_px = source.canvas.size_px / 2
    boxes_px = landmarks.boxes_px * zoom
    boxes_px[:, :2] = (landmarks.boxes_px[:, :2] - middle_px) @ turn.T * zoom + middle_px
    boxes_px[:, 2:] = boxes_px[:, 2:] @ turn**2
    return Landmarks(boxes_px, landmarks.scores, landmarks.classes, landmarks.features)


def _windows(view: View) -> Ints:
    """Top-left cells of the windows that the frame fills, the best first."""
    half = WINDOW_CELLS // 2
    covered = view.valid[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX].astype(np.float32)
    cover = cv2.blur(covered, (WINDOW_CELLS, WINDOW_CELLS), borderType=cv2.BORDER_CONSTANT)
    cover = cover[::POOL_CELLS, ::POOL_CELLS]
    rows, columns = np.nonzero(cover >= _LEAST_WINDOW_COVER)
    # Among full windows, those near the middle suffer least from a wrong heading or height.
    middle = (len(cover) - 1) / 2
    merit = cover[rows, columns] - 0.002 * np.hypot(rows - middle, columns - middle)
    best = np.argsort(-merit, kind="stable")[:_MOST_WINDOWS]
    return np.column_stack([rows[best], columns[best]]) * POOL_CELLS - half


def _vote(view: View, scores: Floats, shifts_m: Floats, count: int) -> list[Candidate]:
    found = np.isfinite(scores)
    if not found.any():
        return []
    # A window that tells its best match from its others counts for more than one that cannot.
    best = np.where(found[:, :1], scores[:, :1], 0.0)
    weights = np.exp((scores - best) / _TEMPERATURE)
    weights *= np.maximum(best, 0) / np.maximum(weights.sum(axis=1, keepdims=True), 1.0)
    heaviest = np.argsort(-weights[found], kind="stable")[:_MOST_VOTES]
    weights, shifts_m = weights[found][heaviest], shifts_m[found][heaviest]
    east, north = ((shifts_m - shifts_m[0]) / view.cell_m).astype(np.float32).T
    apart = (east[:, None] - east) ** 2 + (north[:, None] - north) ** 2
    nearness = np.maximum(1 - apart / _VOTE_RADIUS_CELLS**2, 0)
    totals = nearness @ weights
    candidates = []
    for _ in range(count):
        winner = int(totals.argmax())
        if totals[winner] <= 0:
            break
        shift_m = (nearness[winner] * weights) @ shifts_m / totals[winner]
        candidates.append(Candidate(view, shift_m, float(totals[winner])))
        totals[apart[winner] < _SAME_PLACE_CELLS**2] = 0.0
    return candidates
