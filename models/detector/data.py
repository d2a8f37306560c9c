"""What a detector learns from, and in what shares."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...engines.detector import CLASS_NAMES, Detector
from ...engines.errors import InputError
from ...maps.synthetic.world import boxes_around
from ..augment import Rng
from ..imagery import load_sets
from .crops import CROP_PX, Crop, cut, paste_roofs, photograph
from .labels import (
    Labelled,
    at_map_scale,
    bare_scene,
    generated_scene,
    mark_doubtful,
    with_nothing,
)
from .self_label import label_ground, mistakes
from .yolo_set import YoloSet

# Metres a pixel, and the longest box that is one building: Dubai's larger ones are whole blocks.
OPEN_SETS = {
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
    "generated": 0.28,
    "bare": 0.05,
    # Model-labelled, so these join part of the way through.
    "naip-california": 0.3,
    "massgis-leafoff": 0.16,
    "south-tyrol": 0.06,
    "mistakes": 0.16,
}
_MODEL_LABELLED = {"naip-california": 400, "massgis-leafoff": 60, "south-tyrol": 20}  # at most
_FIRST_WORLD, _FIRST_BARE_WORLD = 30_000, 35_000
_SMALLEST_LABEL_PX = 3
_ANY_IMAGE_SHARE, _GENERATED_SHARE = 0.15, 0.12  # beside the users' classes, which have 1 together


class TrainingData:
    """Pools of labelled images, each with its share of the crops."""

    _sets: dict[str, list[Labelled]]
    _shares: dict[str, float]

    def summary(self) -> str:
        """Enough to tell a resumed run that its data have changed."""
        return ", ".join(
            f"{name}: {len(images)} images with {sum(len(each.classes) for each in images)} boxes"
            for name, images in self._sets.items()
        )

    def label_with(self, detector: Detector) -> None:
        """Add whatever a half-trained detector can label for itself."""

    def draw(self, rng: Rng, count: int, crop_px: int = CROP_PX) -> list[Crop]:
        names = [name for name, images in self._sets.items() if images]
        shares = np.array([self._shares[name] for name in names])
        crops = []
        for name in rng.choice(names, count, p=shares / shares.sum()):
            crops.append(photograph(rng, self._cut(rng, name, crop_px)))
        return crops

    def _cut(self, rng: Rng, name: str, crop_px: int) -> Labelled:
        return cut(rng, _pick(rng, self._sets[name]), crop_px)


class OwnData(TrainingData):
    """Users' sets. Each class of each set gets an equal share, however rare it is.

    Generated scenes keep alive the classes that no set labels.
    """

    def __init__(self, sets: Sequence[Sequence[Labelled]], generated: int) -> None:
        self._sets = {
            f"set {number} class {index}": pool
            for number, images in enumerate(sets)
            for index in range(len(CLASS_NAMES))
            if (pool := [image for image in images if index in image.classes])
        }
        if not self._sets:
            raise InputError("The images to train on hold no box of our classes. Label some.")
        self._shares = dict.fromkeys(self._sets, 1 / len(self._sets))
        self._sets["any"] = [image for images in sets for image in images]
        self._sets["generated"] = _generated_scenes(generated)
        self._shares |= {"any": _ANY_IMAGE_SHARE, "generated": _GENERATED_SHARE}


class OpenData(TrainingData):
    """What the shipped detectors learn from. All of it is open, generated or model-labelled."""

    def __init__(self, data_dir: Path, generated: int) -> None:
        self._shares = _SHARES
        self._sets = {
            name: _read_buildings(data_dir / "landmarks" / name, gsd_m, longest_px)
            for name, (gsd_m, longest_px) in OPEN_SETS.items()
        }
        self._unlabelled = load_sets(data_dir / "train", "train")
        self._sets["naip-farmland"] = [
            with_nothing(at_map_scale(ground.map_bgr, ground.gsd_m))
            for ground in self._unlabelled.get("naip-farmland", [])
        ]
        self._sets["generated"] = _generated_scenes(generated)
        self._sets["bare"] = [bare_scene(_FIRST_BARE_WORLD + i) for i in range(generated // 2)]
        self._sets["pasted"] = self._sets["naip-farmland"]  # the ground that roofs go onto
        self._donors = [
            image
            for name in ("estonia-tartu-buildings", "oam-fair-buildings")
            for image in self._sets[name]
            for _ in range(-(-len(image.classes) // 20))
        ]

    def label_with(self, detector: Detector) -> None:
        for name, most in _MODEL_LABELLED.items():
            grounds = self._unlabelled.get(name, [])
            chosen = np.random.default_rng(0).permutation(len(grounds))[:most]
            self._sets[name] = [each for i in chosen for each in label_ground(detector, grounds[i])]
        bare = self._sets["bare"]
        self._sets["mistakes"] = [part for scene in bare for part in mistakes(detector, scene)]

    def _cut(self, rng: Rng, name: str, crop_px: int) -> Labelled:
        square = super()._cut(rng, name, crop_px)
        return paste_roofs(rng, square, self._donors) if name == "pasted" else square


def _generated_scenes(count: int) -> list[Labelled]:
    return [generated_scene(_FIRST_WORLD + i) for i in range(count)]


def _pick(rng: Rng, images: Sequence[Labelled]) -> Labelled:
    """Images with more labels are drawn more often, but those with none still are."""
    odds = np.array([min(len(image.classes), 120) + 20 for image in images])
    return images[rng.choice(len(images), p=odds / odds.sum())]


def _read_buildings(folder: Path, gsd_m: float, longest_px: float) -> list[Labelled]:
    if not folder.is_dir():
        raise InputError(
            f"{folder} is missing. The shipped recipe needs the sets {', '.join(OPEN_SETS)}; to "
            "train on other labels, name their folders or data.yaml files instead."
        )
    labels, images = YoloSet.open(folder, gsd_m), []
    for image in labels.read(sorted([*labels.train, *labels.held_back])):
        boxes_px = boxes_around(image.outlines_px)
        sizes_px = boxes_px[:, 2:]
        single = (sizes_px.max(axis=1) <= longest_px) & (sizes_px.min(axis=1) >= _SMALLEST_LABEL_PX)
        mark_doubtful(image.pixels[..., 3], boxes_px[~single])
        images.append(
            replace(image, outlines_px=image.outlines_px[single], classes=image.classes[single])
        )
    return images
