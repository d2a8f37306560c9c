"""The mount's angles and the camera's delay, from how the pictures and the autopilot each turn.

A turn of the aircraft is the same turn to the camera, about an axis that the mount has rotated
and at a time that the delay has shifted. Comparing them needs no map, GNSS or height, and a
steady compass error cancels. Yawing shows the mount's roll and pitch; rocking shows its yaw.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...engines.arrays import Floats, Ints
from ...engines.errors import InputError
from ..flightlog.flown import Setup
from ..flightlog.folder import Flight, Row
from ..localization.camera import angles_deg
from .alignment import fit_mount, interpolator, rotation, turn_vectors
from .turns import Features, describe, measure_turn

MAX_DELAY_S = 0.5  # either way from the delay that was configured

_PAIR_S = 0.6
_MAX_GAP_S = 0.3  # between rows, for the attitude to be interpolated
_LEAST_TURN_RAD = math.radians(2.0)
_LEAST_PAIRS = 15
_MOST_PAIRS = 400
_MAX_MISFIT = 0.25  # of the median turn
# Neighbouring pairs share a picture and the autopilot's slow errors, which the fit takes as fresh.
_SIGMA_FACTOR = 2.0
_TILT_ERROR_RAD = math.radians(0.3)
_TILT_PAIRS = 7  # that share one such error: about four seconds
_MANOEUVRES = "Record a minute above 40 m with a full yaw turn each way and some brisk rocking."


@dataclass(frozen=True)
class Measured:
    value: float
    sigma: float
    max_sigma: float  # past this it says less than a tape measure or a guess would

    @property
    def is_known(self) -> bool:
        return self.sigma <= self.max_sigma


@dataclass(frozen=True)
class Mount:
    """The values to configure, not corrections to them."""

    roll_deg: Measured
    pitch_deg: Measured
    yaw_deg: Measured
    delay_ms: Measured
    pairs: int


def calibrate_mount(
    flight: Flight, setup: Setup, progress: Callable[[str, int, int], None] | None = None
) -> Mount:
    rows, times_s, cameras = _attitudes(flight)
    pairs, seen = _measure(flight, rows, cameras, _turning_pairs(times_s, cameras), progress)
    bodies = cameras @ rotation(np.radians([setup.roll_deg, setup.pitch_deg, setup.yaw_deg])).T
    body_at = interpolator(times_s, bodies)

    def felt(delay_s: float) -> Floats:
        before, after = (body_at(times_s[ends] - delay_s) for ends in pairs.T)
        return turn_vectors(before.swapaxes(1, 2) @ after)

    fit = fit_mount(seen, felt, np.linspace(-MAX_DELAY_S, MAX_DELAY_S, 41))
    turn_rad = np.median(np.linalg.norm(felt(fit.values[3]), axis=1))
    # A mirrored picture fits perfectly, as that of a camera looking up.
    if np.median(fit.errors) > _MAX_MISFIT * turn_rad or rotation(fit.values[:3])[2, 2] < 0:
        raise InputError(
            "The pictures do not turn as the autopilot says the camera did. Check mount.type and "
            "the lens, that the picture is not mirrored or stabilised, and that camera.delay_ms "
            f"is right to within {MAX_DELAY_S * 1000:.0f}; then record again."
        )
    sigmas = _SIGMA_FACTOR * np.sqrt(np.diag(fit.covariance))
    # What the autopilot's tilt was wrong by on average looks exactly like the mount.
    sigmas[:2] = np.hypot(sigmas[:2], _TILT_ERROR_RAD * math.sqrt(_TILT_PAIRS / len(pairs)))
    roll_deg, pitch_deg, yaw_deg = angles_deg(rotation(fit.values[:3]))
    mount = Mount(
        Measured(roll_deg, math.degrees(sigmas[0]), 0.3),
        Measured(pitch_deg, math.degrees(sigmas[1]), 0.3),
        Measured((yaw_deg + 180) % 360 - 180, math.degrees(sigmas[2]), 1.0),
        Measured(setup.delay_ms + 1000 * float(fit.values[3]), 1000 * float(sigmas[3]), 10.0),
        len(pairs),
    )
    if not any(
        m.is_known for m in (mount.roll_deg, mount.pitch_deg, mount.yaw_deg, mount.delay_ms)
    ):
        raise InputError(f"The flight turns too gently to show anything. {_MANOEUVRES}")
    return mount


def _attitudes(flight: Flight) -> tuple[list[Row], Floats, Floats]:
    """The rows with a time and all three angles, their (N,) times and their (N, 3, 3) rotations."""
    rows, times_s, cameras = [], [-math.inf], []
    for row in flight.rows:
        angles, time_s = row.attitude, row.time_s
        if angles and angles.yaw_deg is not None and time_s is not None and time_s > times_s[-1]:
            rows.append(row)
            times_s.append(time_s)
            cameras.append(
                rotation(np.radians([angles.roll_deg, angles.pitch_deg, angles.yaw_deg]))
            )
    if np.sum(np.diff(times_s) <= _MAX_GAP_S) < _LEAST_PAIRS:
        raise InputError(
            f"{flight.path} has too few frames with a time, roll, pitch and yaw, at 4 or more a "
            "second. Record a flight with the autopilot connected."
        )
    return rows, np.array(times_s[1:]), np.array(cameras)


def _turning_pairs(times_s: Floats, cameras: Floats) -> Ints:
    """(N, 2) rows, end to end in time, between which the autopilot reports a turn."""
    _, firsts = np.unique((times_s - times_s[0] + 1e-3) // _PAIR_S, return_index=True)
    pairs = np.column_stack([firsts[:-1], firsts[1:]])
    # Whatever the delay is, the attitude must be known throughout.
    margins_s = times_s[pairs] + (-MAX_DELAY_S, MAX_DELAY_S)
    stretches = np.cumsum(np.diff(times_s, prepend=-np.inf, append=np.inf) > _MAX_GAP_S)
    first, last = np.searchsorted(times_s, margins_s).T
    pairs = pairs[(first > 0) & (last < len(times_s)) & (stretches[first - 1] == stretches[last])]
    turns = turn_vectors(cameras[pairs[:, 0]].swapaxes(1, 2) @ cameras[pairs[:, 1]])
    pairs = pairs[np.linalg.norm(turns, axis=1) > _LEAST_TURN_RAD]
    if len(pairs) < _LEAST_PAIRS:
        raise InputError(f"The camera hardly turns in this flight. {_MANOEUVRES}")
    return np.asarray(pairs[:: math.ceil(len(pairs) / _MOST_PAIRS)])


def _measure(
    flight: Flight,
    rows: list[Row],
    cameras: Floats,
    pairs: Ints,
    progress: Callable[[str, int, int], None] | None,
) -> tuple[Ints, Floats]:
    """The pairs whose pictures match, and the (N, 3) turn that each shows."""

    @lru_cache(maxsize=2)
    def features(index: int) -> Features | None:
        image = rows[index].observation().image
        return None if image is None else describe(image, flight.camera)

    matched, turns = [], []
    for done, (first, second) in enumerate(pairs, 1):
        before, after = features(first), features(second)
        if (
            before
            and after
            and (turn := measure_turn(before, after, cameras[first, 2])) is not None
        ):
            matched.append((first, second))
            turns.append(turn)
        if progress:
            progress("Matching", done, len(pairs))
    if len(matched) < _LEAST_PAIRS:
        raise InputError(
            f"Only {len(matched)} of {len(pairs)} pairs of pictures could be matched. Record over "
            "ground with detail, above 40 m, with the lens in focus and a short exposure."
        )
    return np.array(matched), turn_vectors(np.array(turns))
