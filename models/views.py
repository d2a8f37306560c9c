"""Draws training examples: a crop of the map and a camera's view of ground inside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Mask
from . import augment
from .augment import Rng
from .imagery import Ground

_GENERATED_SHARE = 0.12
_TWO_DATE_SHARE = 0.45  # the only examples of real change, so they count for more than their area


@dataclass(frozen=True)
class ViewPair:
    map_grey: Floats
    camera_grey: Floats
    camera_valid: Mask
    map_from_camera_px: Floats  # (2, 3), between pixel centres


@dataclass(frozen=True)
class ViewShape:
    map_px: int
    camera_px: int
    turn_sigma_deg: float
    scale_sigma: float


class GroundSampler:
    """Picks a set, then pieces of ground from it, so that each is the others' hard negative."""

    def __init__(self, sets: Mapping[str, Sequence[Ground]]) -> None:
        self._sets = list(sets.values())
        self._areas = [
            np.array([ground.map_bgr.size * ground.gsd_m**2 for ground in grounds])
            for grounds in self._sets
        ]
        kinds = np.array([_share_of_kind(grounds[0]) for grounds in self._sets])
        sizes = np.sqrt([areas.sum() for areas in self._areas])
        shares = kinds * sizes / [sizes[kinds == kind].sum() for kind in kinds]
        self._shares = shares / shares.sum()

    def pick(self, rng: Rng, count: int) -> list[Ground]:
        chosen = rng.choice(len(self._sets), p=self._shares)
        grounds, areas = self._sets[chosen], self._areas[chosen]
        picks = rng.choice(len(grounds), count, count > len(grounds), areas / areas.sum())
        return [grounds[index] for index in picks]


def draw_views(rng: Rng, ground: Ground, other: Ground, shape: ViewShape) -> ViewPair:
    """`other` lends the texture and the new buildings that differ between the two views."""
    if rng.random() < 0.5 and ground.heights_m is None and ground.has_two_dates:
        ground = Ground(ground.name, ground.camera_bgr, ground.map_bgr, ground.gsd_m)
    source_from_map = _place_crop(rng, ground, shape.map_px)
    map_from_camera = _similarity(
        np.radians(rng.normal(0, shape.turn_sigma_deg)),
        np.exp(rng.normal(0, shape.scale_sigma)),
        shape.camera_px,
        (shape.map_px - 1 + rng.uniform(-1, 1, 2) * (shape.map_px - shape.camera_px)) / 2,
    )
    source_from_camera = source_from_map @ map_from_camera
    on_map = _crop(ground.map_bgr, source_from_map, shape.map_px)
    seen = _crop(ground.camera_bgr, source_from_camera, shape.camera_px)
    if ground.heights_m is None:
        heights = augment.guess_heights(rng, seen)
    else:
        heights = np.minimum(_crop(ground.heights_m, source_from_camera, shape.camera_px) / 10, 1.5)
    foreign = _crop(other.map_bgr, _place_crop(rng, other, shape.map_px), shape.map_px)
    foreign_grey = cv2.cvtColor(foreign, cv2.COLOR_BGR2GRAY).astype(np.float32)
    change = 0.35 if ground.has_two_dates else 0.8
    return ViewPair(
        _map_look(rng, on_map, foreign_grey, change),
        _camera_look(rng, seen, heights, foreign_grey.T[: len(seen), : len(seen)], change),
        augment.frame_edge(rng, shape.camera_px),
        map_from_camera[:2],
    )


def _map_look(rng: Rng, bgr: Image, foreign: Floats, change: float) -> Floats:
    grey = augment.to_grey(rng, bgr, change / 3)
    if rng.random() < change / 3:
        grey = augment.cast_shadows(rng, grey, augment.guess_heights(rng, bgr))
    if rng.random() < change / 2:
        grey = augment.retexture(rng, grey, foreign)
    return augment.degrade(rng, augment.retone(rng, grey, monotonic=True), most_blur_px=1.4)


def _camera_look(rng: Rng, bgr: Image, heights: Floats, foreign: Floats, change: float) -> Floats:
    thermal = rng.random() < 0.2
    grey = augment.to_grey(rng, bgr, 1.0 if thermal else change)
    if rng.random() < change * 0.6:
        grey = augment.cast_shadows(rng, grey, heights)
    if rng.random() < 0.15:
        grey = augment.cloud_shadow(rng, grey)
    if rng.random() < change:
        grey = augment.retexture(rng, grey, foreign)
    if rng.random() < 0.4:
        grey = augment.rebuild(rng, grey, foreign)
    grey = _displace(rng, grey, heights, wobble_px=change * rng.uniform(0.2, 1.2))
    grey = augment.retone(rng, grey, monotonic=not thermal or rng.random() < 0.5)
    if thermal and rng.random() < 0.6:
        grey = 255.0 - grey
    return augment.degrade(rng, grey, most_blur_px=2.0 if thermal else 1.1)


def _displace(rng: Rng, grey: Floats, heights: Floats, wobble_px: float) -> Floats:
    """Lean tall things away from the camera, and let the rest grow and shift a little."""
    size_px = len(grey)
    lean_px = rng.normal(0, 2.2, 2)
    soft = cv2.GaussianBlur(heights, (0, 0), 2.0)
    axis_px = np.arange(size_px, dtype=np.float32)
    x_px, y_px = (
        start + soft * float(lean) + augment.smooth_noise(rng, size_px, 7.0) * wobble_px
        for start, lean in zip((axis_px, axis_px[:, None]), lean_px, strict=True)
    )
    return cv2.remap(grey, x_px, y_px, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _share_of_kind(ground: Ground) -> float:
    if ground.heights_m is not None:
        return _GENERATED_SHARE
    return _TWO_DATE_SHARE if ground.has_two_dates else 1 - _TWO_DATE_SHARE - _GENERATED_SHARE


def _place_crop(rng: Rng, ground: Ground, size_px: int) -> Floats:
    """A (3, 3) map from a crop to its source: any turn, mirrored or not, at 0.4 to 1.3 m/px."""
    source_px = np.array(ground.map_bgr.shape[1::-1])
    angle_rad = rng.uniform(0, 2 * np.pi)
    spread = abs(np.cos(angle_rad)) + abs(np.sin(angle_rad))
    gsd_m = np.exp(rng.uniform(np.log(max(0.4, 0.6 * ground.gsd_m)), np.log(1.3)))
    zoom = min(gsd_m / ground.gsd_m, source_px.min() / (size_px * spread))
    slack_px = np.maximum(source_px - size_px * spread * zoom, 0)
    centre_px = (source_px - 1 + rng.uniform(-1, 1, 2) * slack_px) / 2
    placed = _similarity(angle_rad, zoom, size_px, centre_px)
    return placed @ np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]]) if rng.random() < 0.5 else placed


def _similarity(angle_rad: float, zoom: float, size_px: int, centre_px: Floats) -> Floats:
    cos, sin = zoom * np.cos(angle_rad), zoom * np.sin(angle_rad)
    matrix = np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])
    matrix[:2, 2] = centre_px - matrix[:2, :2].sum(axis=1) * (size_px - 1) / 2
    return matrix


def _crop(image: Image, source_from_crop: Floats, size_px: int) -> Image:
    return cv2.warpAffine(
        image,
        source_from_crop[:2],
        (size_px, size_px),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
