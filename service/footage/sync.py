"""Where in a log a video begins, and how its camera was mounted, from how each of them turns.

It needs no map and no GNSS, so the reference track has no part in it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Image
from ..calibration.alignment import (
    aligning_angles_rad,
    fit_mount,
    interpolator,
    rotation,
    turn_vectors,
)
from ..calibration.turns import describe, measure_turn
from ..localization.camera import Camera, angles_deg
from .mounting import Mounting
from .track import Channel

PAIR_S = 0.6
LONGEST_LOOK_S = 600.0

_PAIRS_PER_TRY = 50
_LEAST_TURN_RAD = math.radians(2.0)
_LEAST_TURNS = 8
_STEP_S = 0.05
_CANDIDATES = 8
_APART_S = 2.0
# Misfits are shares of the turn: about 0.1 when right, and 0.6 or more by chance.
_MAX_MISFIT = 0.35
_RIVAL_MISFITS = 1.6
_SIGMA_FACTOR = 2.0  # neighbouring pairs share a picture, which the fit does not know
_MAX_OFFSET_SIGMA_S = 0.15
_MAX_ANGLE_SIGMA_DEG = 3.0
_LEAST_DOWNWARD = 0.2  # a turn the other way fits perfectly, as that of a camera looking up


@dataclass(frozen=True)
class Sync:
    offset_s: float  # the log's time at the video's first frame
    mounting: Mounting
    tilt_deg: tuple[float, float] | None  # the camera's roll and pitch on its mount, if shown
    yaw_deg: float | None


class _Mount:
    """The turns of one way of carrying the camera."""

    def __init__(self, angles: Channel) -> None:
        self._angles = angles
        rotations = np.array([rotation(row) for row in np.radians(angles.values)])
        self._at = interpolator(angles.times_s, rotations)

    def turns(self, spans_s: Floats) -> Floats:
        """(N, 3) over (N, 2) spans of time; zero where the log does not know."""
        before, after = spans_s.T
        turns = turn_vectors(self._at(before).swapaxes(1, 2) @ self._at(after))
        turns[np.isnan(self._angles.over(before) + self._angles.over(after))[:, 0]] = 0.0
        return turns

    def likely_offsets_s(self, spans_s: Floats, seen: Floats) -> list[float]:
        """By the size of the turns alone, which no mount changes."""
        times_s, length_s = self._angles.times_s, float(np.median(np.diff(spans_s)))
        # Only near samples: a log may span days, with nothing between its flights.
        seconds = np.unique(np.floor(times_s))
        steps = np.round(seconds[:, None] / _STEP_S + np.arange(round(2 / _STEP_S)))
        steps = np.unique(steps).astype(int)
        felt = np.linalg.norm(self.turns(steps[:, None] * _STEP_S + (0, length_s)), axis=1)
        starts = np.round(spans_s[:, 0] / _STEP_S).astype(int)
        sizes = np.linalg.norm(seen, axis=1)
        offsets = np.unique(np.concatenate([steps - start for start in starts[[0, -1]]]))
        costs = np.zeros(len(offsets))
        for start, size in zip(starts, sizes, strict=True):
            there = np.interp(offsets + start, steps, felt, left=0.0, right=0.0)
            costs += np.abs(there - size) / (np.maximum(there, size) + _LEAST_TURN_RAD)
        found: list[float] = []
        while len(found) < _CANDIDATES and np.isfinite(costs.min()):
            found.append(float(offsets[costs.argmin()] * _STEP_S))
            costs[np.abs(offsets * _STEP_S - found[-1]) < _APART_S] = np.inf
        return found


def find_sync(
    frames: Iterable[tuple[float, Image]],
    camera: Camera,
    mounts: Mapping[Mounting, Channel],
    pitch_deg: float | None,
    near_s: float | None,
) -> Sync | None:
    """Reads no more of `frames`, which are `PAIR_S` apart, than it takes to be sure.

    `mounts` are the ones to consider, the likeliest first. `near_s` is an offset already known.
    """
    carried = {name: _Mount(angles) for name, angles in mounts.items() if len(angles) > 1}
    # Of the two motions that explain a pair of views, this picks the right one up to 50 degrees.
    down = rotation(np.radians([0.0, 20.0 if pitch_deg is None else pitch_deg, 0.0]))[2]
    found = None
    for spans_s, seen in _growing_turns(frames, camera, down):
        if np.sum(np.linalg.norm(seen, axis=1) > _LEAST_TURN_RAD) >= _LEAST_TURNS and carried:
            found = _match(carried, spans_s, seen, near_s) or found
        if found and (found.tilt_deg or pitch_deg is not None):
            break
    return found


def _growing_turns(
    frames: Iterable[tuple[float, Image]], camera: Camera, down: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Now and then, all the (N, 2) spans of time so far and the (N, 3) turns seen in them."""
    spans_s: list[tuple[float, float]] = []
    turns: list[Floats] = []
    told, before_s, before = 0, 0.0, None
    for time_s, image in frames:
        if time_s > LONGEST_LOOK_S:
            break
        after = describe(image, camera)
        if before and after and (turn := measure_turn(before, after, down)) is not None:
            spans_s.append((before_s, time_s))
            turns.append(turn)
        before_s, before = time_s, after
        if len(turns) >= told + max(_PAIRS_PER_TRY, told // 2):
            told = len(turns)
            yield np.array(spans_s), turn_vectors(np.array(turns))
    if len(turns) > told:
        yield np.array(spans_s), turn_vectors(np.array(turns))


def _match(
    carried: Mapping[Mounting, _Mount], spans_s: Floats, seen: Floats, near_s: float | None
) -> Sync | None:
    trials = [
        (_misfit(seen, mount.turns(spans_s + offset_s)), offset_s, name)
        for name, mount in carried.items()
        for offset_s in (mount.likely_offsets_s(spans_s, seen) if near_s is None else [near_s])
    ]
    least, offset_s, _ = min(trials)
    if least > _MAX_MISFIT:
        return None
    close = [trial for trial in trials if trial[0] <= _RIVAL_MISFITS * least + 0.02]
    if any(abs(other_s - offset_s) >= _APART_S for _, other_s, _ in close):
        return None  # a survey repeats itself
    _, offset_s, name = close[0]
    return _refined(name, offset_s, seen, lambda at_s: carried[name].turns(spans_s + at_s))


def _misfit(seen: Floats, felt: Floats) -> float:
    """Over the spans in which either turns, with the mount that suits them best."""
    seen_rad, felt_rad = np.linalg.norm(seen, axis=1), np.linalg.norm(felt, axis=1)
    sizes_rad = np.maximum(seen_rad, felt_rad)
    turning = sizes_rad > _LEAST_TURN_RAD
    alike = np.abs(seen_rad - felt_rad) < sizes_rad / 2
    mount = rotation(aligning_angles_rad(seen[alike], felt[alike]))
    errors_rad = np.linalg.norm(seen @ mount.T - felt, axis=1)[turning]
    misfit = float(np.minimum(errors_rad / sizes_rad[turning], 1.0).mean())
    return misfit if mount[2, 2] > _LEAST_DOWNWARD else 1.0


def _refined(
    mounting: Mounting, offset_s: float, seen: Floats, turns_at: Callable[[float], Floats]
) -> Sync | None:
    fit = fit_mount(seen, lambda late_s: turns_at(offset_s + late_s), np.linspace(-0.2, 0.2, 9))
    sigmas = _SIGMA_FACTOR * np.sqrt(np.diag(fit.covariance))
    if not sigmas[3] <= _MAX_OFFSET_SIGMA_S:
        return None
    roll_deg, pitch_deg, yaw_deg = angles_deg(rotation(fit.values[:3]))
    shown = np.degrees(sigmas[:3]) <= _MAX_ANGLE_SIGMA_DEG
    return Sync(
        offset_s + float(fit.values[3]),
        mounting,
        (roll_deg, pitch_deg) if shown[:2].all() else None,
        (yaw_deg + 180) % 360 - 180 if shown[2] else None,
    )
