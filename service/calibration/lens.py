"""Intrinsics from sightings of the board, with a refusal where they leave the lens in doubt.

OpenCV's two calibrations are not used: the fisheye one gives no uncertainty, and gives up on
boards near the rim, which is where they are needed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from ...engines.arrays import Floats
from ...engines.errors import InputError
from ..localization.camera import Camera
from .board import Sighting
from .least_squares import Fit, solve

Model = Literal["pinhole", "fisheye"]

MAX_SIGMA_DEG = 0.25  # half a metre on the ground from 120 m

_LEAST_VIEWS = 8
_MOST_VIEWS = 40
_DISTINCT_SHARE = 0.02  # of the width: views nearer than this repeat each other's errors
_LEAST_TILT_SPREAD_DEG = 20.0
_MAX_ERROR_SHARE = 0.001  # of the width, for the median corner
_MAX_GAP_SHARE = 0.15  # of the diagonal, from any pixel to the nearest corner seen
_FISHEYE_GAIN = 0.85  # its model can imitate a pinhole, so it must be clearly better
_STEEPEST_USEFUL_DEG = 70.0
_INTRINSICS = {"pinhole": 9, "fisheye": 8}  # fx, fy, cx, cy in widths, then the distortion
_POSE = 6
_FOCAL_GUESSES = np.geomspace(0.25, 5.0, 14)  # in widths
_OPENCV_FROM_CAMERA = np.array([[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])


@dataclass(frozen=True)
class Lens:
    camera: Camera
    views: int
    error_px: float  # the median corner's distance from where the model puts it
    sigma_deg: float  # of the direction of the least certain pixel


def calibrate_lens(
    sightings: Sequence[Sighting], size_px: tuple[int, int], model: Model | None = None
) -> Lens:
    views = _varied(sightings, size_px[0])
    if len(views) < _LEAST_VIEWS:
        raise InputError(
            f"The board was found in {len(views)} different positions, and {_LEAST_VIEWS} is the "
            "least. Use the board from `pilotage calibrate board`, sharp, well lit and filling a "
            "third of the picture or more, and move it between pictures."
        )
    models: tuple[Model, ...] = (model,) if model else ("pinhole", "fisheye")
    fits = {one: _fit(views, size_px, one) for one in models}
    errors_px = {one: float(np.median(fit.errors)) for one, fit in fits.items()}
    model = min(fits, key=lambda one: errors_px[one] / (_FISHEYE_GAIN if one == "fisheye" else 1))
    fit, error_px = fits[model], errors_px[model]
    if not error_px <= max(_MAX_ERROR_SHARE * size_px[0], 0.5):
        raise InputError(
            f"No {' or '.join(models)} lens fits: corners are off by {error_px:.1f} pixels. Glue "
            "the board to something flat, hold it still, and lock the focus, zoom and stabiliser."
        )
    _require_tilts(fit.values[_INTRINSICS[model] :].reshape(-1, _POSE))
    camera = _camera(fit.values, size_px, model)
    return Lens(camera, len(views), error_px, _require_certainty(camera, fit, views))


def _varied(sightings: Sequence[Sighting], width_px: int) -> list[Sighting]:
    """The views that differ most, each being the farthest from those already taken."""
    if not sightings:
        return []
    # The board's place, size, turn and shear in the picture, as the pixels of three points on it.
    outlines = []
    for one in sightings:
        plane = np.column_stack([one.board_xy - one.board_xy.mean(axis=0), one.board_xy[:, 0] ** 0])
        affine = np.linalg.lstsq(plane, one.pixels_xy, rcond=None)[0]
        outlines.append((affine * [[4], [4], [1]]).ravel() / width_px)
    chosen: list[int] = []
    gaps = np.full(len(sightings), np.inf)
    while len(chosen) < _MOST_VIEWS and gaps.max() > _DISTINCT_SHARE:
        chosen.append(index := int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(np.array(outlines) - outlines[index], axis=1))
    return [sightings[index] for index in chosen]


def _fit(views: list[Sighting], size_px: tuple[int, int], model: Model) -> Fit:
    count, (width_px, height_px) = _INTRINSICS[model], size_px
    owner = np.concatenate([np.full(len(one.board_xy), index) for index, one in enumerate(views)])
    board_xy = np.concatenate([one.board_xy for one in views])
    pixels_xy = np.concatenate([one.pixels_xy for one in views])

    def residuals(values: Floats) -> Floats:
        poses = values[count:].reshape(-1, _POSE)
        axes = np.array([cv2.Rodrigues(pose[:3])[0][:, :2] for pose in poses])
        points = np.einsum("nij,nj->ni", axes[owner], board_xy) + poses[owner, 3:]
        return np.asarray(_project(points, _camera(values, size_px, model)) - pixels_xy)

    def posed(intrinsics: Floats) -> Floats:
        camera = _camera(intrinsics, size_px, model)
        return np.concatenate([intrinsics, *(_pose(one, camera) for one in views)])

    centre, undistorted = (0.5, height_px / width_px / 2), np.zeros(count - 4)
    starts = (posed(np.array([focal, focal, *centre, *undistorted])) for focal in _FOCAL_GUESSES)
    shared = np.tile(np.arange(count), (len(owner), 1))
    columns = np.hstack([shared, count + _POSE * owner[:, None] + np.arange(_POSE)])
    rough = solve(residuals, min(starts, key=lambda x: np.abs(residuals(x)).mean()), columns)
    if not rough.values[:2].min() > 0:
        return rough
    # Through a guessed lens a board can seem to lean the wrong way, and no small step mends that.
    again = solve(residuals, posed(rough.values[:count]), columns)
    return min(rough, again, key=lambda fit: fit.errors.mean())


def _pose(view: Sighting, camera: Camera) -> Floats:
    """The board's rotation vector and origin, in OpenCV's axes."""
    rays = camera.rays(view.pixels_xy) @ _OPENCV_FROM_CAMERA.T
    # Solved for a camera that faces the board, since a fisheye also sees beside itself.
    x, y, z = rays.mean(axis=0)
    off_axis = max(math.hypot(x, y), 1e-9)
    facing = cv2.Rodrigues(np.array([-y, x, 0.0]) / off_axis * math.atan2(off_axis, z))[0]
    rays = rays @ facing
    plane = rays[:, :2] / np.maximum(rays[:, 2:], 0.05)
    board = np.column_stack([view.board_xy, np.zeros(len(plane))])
    _, turn, shift = cv2.solvePnP(board, plane, np.eye(3), np.zeros(4), flags=cv2.SOLVEPNP_IPPE)
    turn = cv2.Rodrigues(facing @ cv2.Rodrigues(turn)[0])[0]
    return np.asarray(np.nan_to_num(np.concatenate([turn.ravel(), facing @ shift.ravel()])))


def _project(points: Floats, camera: Camera) -> Floats:
    """(N, 3) points in OpenCV's axes to (N, 2) pixels, smoothly even where the lens is wrong."""
    if camera.model == "fisheye":  # OpenCV's stops at 90 degrees
        return np.column_stack(camera.project(points @ _OPENCV_FROM_CAMERA)[:2])
    matrix = np.array([[camera.fx_px, 0, camera.cx_px], [0, camera.fy_px, camera.cy_px], [0, 0, 1]])
    still, distortion = np.zeros(3), np.array(camera.distortion)
    return np.reshape(cv2.projectPoints(points, still, still, matrix, distortion)[0], (-1, 2))


def _camera(values: Floats, size_px: tuple[int, int], model: Model) -> Camera:
    fx_px, fy_px, cx_px, cy_px = (values[:4] * size_px[0]).tolist()
    distortion = values[4 : _INTRINSICS[model]].tolist()
    return Camera(*size_px, fx_px, fy_px, cx_px, cy_px, model, tuple(distortion))


def _require_tilts(poses: Floats) -> None:
    normals = np.array([cv2.Rodrigues(pose[:3])[0][:, 2] for pose in poses])
    spread_deg = math.degrees(math.acos(np.clip((normals @ normals.T).min(), -1, 1)))
    if spread_deg < _LEAST_TILT_SPREAD_DEG:
        raise InputError(
            "The board faces the same way in every picture, which leaves the focal length unknown. "
            "Add pictures with it tilted by about 30 degrees up, down, left and right."
        )


def _require_certainty(camera: Camera, fit: Fit, views: list[Sighting]) -> float:
    """The largest sigma of a pixel's direction, among those that flight makes use of."""
    size_px, count = (camera.width_px, camera.height_px), _INTRINSICS[camera.model]
    shares = np.stack(np.meshgrid(*[np.linspace(0.02, 0.98, 9)] * 2), axis=-1).reshape(-1, 2)
    pixels_xy = shares * size_px
    rays = camera.rays(pixels_xy)
    useful = rays[:, 2] > math.cos(math.radians(_STEEPEST_USEFUL_DEG))
    pixels_xy, rays, shares = pixels_xy[useful], rays[useful], shares[useful]
    # A turn of all rays together is no fault of the lens: the mount's angles take it up.
    turns = np.cross(np.eye(3), rays[:, None]).swapaxes(1, 2).reshape(-1, 3)
    variances, axes = np.linalg.eigh(fit.covariance[:count, :count])
    squares = np.zeros(len(rays))
    for step in (axes * np.sqrt(variances.clip(0))).T:
        moved = _camera(fit.values[:count] + step, size_px, camera.model).rays(pixels_xy)
        change = (moved - rays).ravel()
        change -= turns @ (np.linalg.pinv(turns) @ change)
        squares += np.sum(change.reshape(-1, 3) ** 2, axis=1)
    sigmas_deg = np.nan_to_num(np.degrees(np.sqrt(squares)), nan=np.inf)
    # Beyond the last corner seen, a polynomial may fold back and leave pixels with no ray.
    x_px, y_px, _ = camera.project(rays)
    sigmas_deg[~(np.hypot(x_px - pixels_xy[:, 0], y_px - pixels_xy[:, 1]) < 0.5)] = np.inf
    # The covariance trusts the model, which only corners can vouch for.
    seen_xy = np.concatenate([one.pixels_xy for one in views])
    gaps_px = np.linalg.norm(pixels_xy[:, None] - seen_xy, axis=2).min(axis=1)
    sigmas_deg[gaps_px > _MAX_GAP_SHARE * math.hypot(*size_px)] = np.inf
    if sigmas_deg.max() > MAX_SIGMA_DEG:
        x, y = shares[sigmas_deg.argmax()]
        where = f"{'top' if y < 0.5 else 'bottom'} {'left' if x < 0.5 else 'right'}"
        raise InputError(
            f"The pictures leave the lens in doubt, most of all at the {where}. Add some with the "
            "board close and tilted, reaching into all four corners; it may run off the edge."
        )
    return float(sigmas_deg.max())
