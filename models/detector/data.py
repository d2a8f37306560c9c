"""What the shipped detector learns from, and in what shares. All of it is open or generated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..augment import Rng
from ..imagery import load_sets
from .crops import Crop, cut, paste_roofs, photograph
from .labels import (
    Labelled,
    at_map_scale,
    generated_scene,
    read_yolo_set,
    with_buildings,
    with_nothing,
)
from .self_label import TorchEngine, label_ground

# Metres a pixel, and the longest box that is one building: Dubai's larger ones are whole blocks.
_BUILDING_SETS = {
    "estonia-tartu-buildings": (0.5, 200),
    "oam-fair-buildings": (0.5, 200),
    "dubai-buildings": (0.8, 60),
}
_SHARES = {
    "estonia-tartu-buildings": 0.2,
    "oam-fair-buildings": 0.22,
    "dubai-buildings": 0.06,
    "naip-farmland": 0.06,
    "pasted": 0.14,
    "generated": 0.32,
    # Model-labelled, so these join part of the way through.
    "naip-california": 0.3,
    "massgis-leafoff": 0.16,
    "south-tyrol": 0.06,
}
_MODEL_LABELLED = {"naip-california": 400, "massgis-leafoff": 60, "south-tyrol": 20}  # at most
_FIRST_WORLD = 30_000
_SMALLEST_LABEL_PX = 3


class TrainingData:
    def __init__(self, data_dir: Path, generated: int) -> None:
        self._sets = {
            name: _read_buildings(data_dir / "landmarks" / name, gsd_m, longest_px)
            for name, (gsd_m, longest_px) in _BUILDING_SETS.items()
        }
        self._unlabelled = load_sets(data_dir / "train", "train")
        self._sets["naip-farmland"] = [
            with_nothing(at_map_scale(ground.map_bgr, ground.gsd_m))
            for ground in self._unlabelled.get("naip-farmland", [])
        ]
        self._sets["generated"] = [generated_scene(_FIRST_WORLD + i) for i in range(generated)]
        self._sets["pasted"] = self._sets["naip-farmland"]  # the ground that roofs go onto
        self._donors = [
            image
            for name in ("estonia-tartu-buildings", "oam-fair-buildings")
            for image in self._sets[name]
            for _ in range(-(-len(image.classes) // 20))
        ]

    def label_with(self, engine: TorchEngine) -> None:
        for name, most in _MODEL_LABELLED.items():
            grounds = self._unlabelled.get(name, [])
            chosen = np.random.default_rng(0).permutation(len(grounds))[:most]
            self._sets[name] = [image for i in chosen for image in label_ground(engine, grounds[i])]

    def draw(self, rng: Rng, count: int) -> list[Crop]:
        names = [name for name, images in self._sets.items() if images]
        shares = np.array([_SHARES[name] for name in names])
        crops = []
        for name in rng.choice(names, count, p=shares / shares.sum()):
            square = cut(rng, _pick(rng, self._sets[name]))
            if name == "pasted":
                square = paste_roofs(rng, square, self._donors)
            crops.append(photograph(rng, square))
        return crops


def _pick(rng: Rng, images: Sequence[Labelled]) -> Labelled:
    """Images with more labels are drawn more often, but those with none still are."""
    odds = np.array([min(len(image.classes), 120) + 20 for image in images])
    return images[rng.choice(len(images), p=odds / odds.sum())]


def _read_buildings(folder: Path, gsd_m: float, longest_px: float) -> list[Labelled]:
    images = []
    for bgr, boxes_px in read_yolo_set(folder, gsd_m):
        sizes_px = boxes_px[:, 2:]
        single = (sizes_px.max(axis=1) <= longest_px) & (sizes_px.min(axis=1) >= _SMALLEST_LABEL_PX)
        images.append(with_buildings(bgr, boxes_px[single], boxes_px[~single]))
    return images
