"""Lines up the turns that pictures show with those that an autopilot reports."""

from collections.abc import Callable

import numpy as np

from ...engines.arrays import Floats
from ..localization.camera import angles_deg, ned_from_camera
from .least_squares import Fit, solve


def fit_mount(seen: Floats, felt: Callable[[float], Floats], delays_s: Floats) -> Fit:
    """The mount's roll, pitch and yaw in radians, and the delay.

    `seen` is (N, 3) turns in the camera's axes. `felt(delay_s)` is the same in the aircraft's.
    """

    def residuals(values: Floats) -> Floats:
        return np.asarray(seen @ rotation(values[:3]).T - felt(values[3]))

    # Started in closed form at each delay, so that a camera mounted backward is found too.
    starts = (np.append(aligning_angles_rad(seen, felt(delay_s)), delay_s) for delay_s in delays_s)
    return solve(residuals, min(starts, key=lambda values: np.abs(residuals(values)).mean()))


def interpolator(times_s: Floats, rotations: Floats) -> Callable[[Floats], Floats]:
    """Cubic, because a straight line between rows would round off what shows the delay."""
    slopes = np.gradient(rotations, times_s, axis=0)

    def at(when_s: Floats) -> Floats:
        row = np.clip(np.searchsorted(times_s, when_s) - 1, 0, len(times_s) - 2)
        step_s = (times_s[row + 1] - times_s[row])[:, None, None]
        share = np.clip((when_s - times_s[row])[:, None, None] / step_s, 0, 1)
        chord = rotations[row + 1] - rotations[row]
        bend = (1 - share) * (slopes[row] * step_s - chord) - share * (
            slopes[row + 1] * step_s - chord
        )
        return _nearest_rotations(rotations[row] + share * (chord + (1 - share) * bend))

    return at


def rotation(angles_rad: Floats) -> Floats:
    return ned_from_camera(*angles_rad.tolist())


def _nearest_rotations(matrices: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return np.asarray(left @ right)


def aligning_angles_rad(seen: Floats, felt: Floats) -> Floats:
    return np.radians(angles_deg(_nearest_rotations(felt.T @ seen)))


def turn_vectors(rotations: Floats) -> Floats:
    """(N, 3, 3) rotations of less than half a turn, as (N, 3) axes times angles."""
    sines = (rotations - rotations.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]] / 2
    cosines = (np.trace(rotations, axis1=1, axis2=2) - 1) / 2
    angles_rad = np.arctan2(np.linalg.norm(sines, axis=1), cosines)
    return np.asarray(sines / np.sinc(angles_rad / np.pi)[:, None])
