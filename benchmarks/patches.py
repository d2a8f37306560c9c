"""The matcher alone: can a 160 px patch of one picture be found in the other?"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from pilotage.engines.arrays import Floats, Image
from pilotage.engines.matcher import CELL_PX, Matcher
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine

from .report import Figure
from .sites import PAIR_GSDS_M, Workshop

PATCH_PX = 160
FOUND_WITHIN_PX = 12
_PER_PAIR = {"thermal-twmm": 12, "joplin-tornado": 24, "xbd-midwest": 2}

Finder = Callable[[Image], tuple[float, float] | None]  # a patch to the x, y of its corner


def trials(shop: Workshop, name: str) -> Iterator[tuple[str, Image, list[tuple[Image, Floats]]]]:
    """For each pair of a set: its name, the map, and seeded patches with their true corners."""
    rng = np.random.default_rng(0)
    for stem, *pictures in shop.pairs(name):
        on_map, seen = (cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) for picture in pictures)
        room_px = np.array(seen.shape[::-1]) - PATCH_PX
        corners = rng.integers(0, room_px, (_PER_PAIR.get(name, 6), 2))
        patches = [(seen[y : y + PATCH_PX, x : x + PATCH_PX], np.array([x, y])) for x, y in corners]
        yield stem, on_map, patches


def found_shares(
    shop: Workshop, name: str, finder_for: Callable[[Image], Finder], invert: bool = False
) -> dict[str, list[bool]]:
    """By scene. The four dusk frames of the thermal set show one field, and count as one."""
    found = defaultdict(list)
    for stem, on_map, patches in trials(shop, name):
        find = finder_for(on_map)
        for patch, corner_px in patches:
            at_px = find(255 - patch if invert else patch)
            scene = "21 (dusk)" if stem.startswith("21-") else stem
            found[scene].append(
                at_px is not None and math.dist(at_px, corner_px) <= FOUND_WITHIN_PX
            )
    return found


def matchers(shop: Workshop) -> tuple[Matcher, Matcher]:
    """For the map and for the camera: a pack is always described in FP32."""
    return Matcher(OnnxRuntimeEngine(shop.models.files["matcher"], 1)), shop.models.matcher()


def dense_finder(for_map: Matcher, for_camera: Matcher, on_map: Image) -> Finder:
    def describe(matcher: Matcher, grey: Image) -> Floats:
        grey = grey[: grey.shape[0] // 8 * 8, : grey.shape[1] // 8 * 8]
        return matcher.describe(grey, np.ones(grey.shape, bool))

    cells = describe(for_map, on_map)
    planes, side = cv2.split(cells), PATCH_PX // CELL_PX

    def window_means(values: Floats) -> Floats:
        return cv2.blur(values, (side, side), anchor=(0, 0))[: 1 - side, : 1 - side]

    deviation = np.sqrt((window_means(cells**2) - window_means(cells) ** 2).sum(axis=2) + 1e-6)

    def find(patch: Image) -> tuple[float, float]:
        pairs = zip(planes, cv2.split(describe(for_camera, patch)), strict=True)
        scores = np.sum([cv2.matchTemplate(*pair, cv2.TM_CCOEFF) for pair in pairs], axis=0)
        row, column = np.unravel_index((scores / deviation).argmax(), scores.shape)
        return float(column * CELL_PX), float(row * CELL_PX)

    return find


def patches(shop: Workshop) -> Iterator[Figure]:
    finder_for = partial(dense_finder, *matchers(shop))

    def run(name: str, invert: bool = False) -> dict[str, list[bool]]:
        return found_shares(shop, name, finder_for, invert)

    def overall(label: str, found: dict[str, list[bool]], least: float | None = None) -> Figure:
        every = np.concatenate(list(found.values()))
        return Figure(f"{label}: patches found, of {len(every)}", float(every.mean()), least=least)

    thermal = run("thermal-twmm")
    yield overall("thermal, white-hot", thermal, least=0.85)
    for scene, found in thermal.items():
        yield Figure(f"  scene {scene}, of {len(found)}", float(np.mean(found)))
    yield overall("thermal, black-hot", run("thermal-twmm", invert=True), least=0.85)
    for name in PAIR_GSDS_M:
        yield overall(name, run(name))
