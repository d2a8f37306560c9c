"""The imagery that networks learn from, split by site into a part to train on and one held back."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from ..engines.arrays import Floats, Image
from ..engines.errors import InputError
from ..maps.synthetic import Landscape, Season, World
from ..maps.workers import Progress

Split = Literal["train", "held-back"]

PLAIN_SUFFIXES = (".jpg", ".jpeg", ".png")

_HELD_BACK_SITES = slice(4, None, 6)
_MOST_SET_BYTES = 4 << 30
_MEASURABLE_PEAK_Z = 4.5
_ONE_METRE_SETS = ("massgis-leafoff", "naip-farmland")


@dataclass(frozen=True)
class Ground:
    """One piece of ground as the map shows it and as the camera sees it, pixel for pixel."""

    name: str
    map_bgr: Image
    camera_bgr: Image  # the same array as `map_bgr` where there is only one date
    gsd_m: float
    heights_m: Floats | None = None  # of buildings and trees, where known

    @property
    def has_two_dates(self) -> bool:
        return self.camera_bgr is not self.map_bgr


def load_sets(train_dir: Path, split: Split) -> dict[str, list[Ground]]:
    """Each folder of `train_dir` is a set: images of one date, or `a/` and `b/` for two."""
    sets = {
        folder.name: grounds
        for folder in sorted(train_dir.iterdir())
        if folder.is_dir() and (grounds := load_set(folder, split))
    }
    if not sets:
        raise InputError(
            f"{train_dir} holds no {split} imagery. "
            "Give a folder with one subfolder of JPEG or PNG images for each set."
        )
    return sets


def generated_grounds(
    count: int, split: Split, size_px: int = 512, report: Progress | None = None
) -> list[Ground]:
    """Generated ground in two seasons. The splits use different worlds."""
    first_seed = 10_000 if split == "train" else 20_000
    grounds = []
    for seed in range(first_seed, first_seed + count):
        world = World(seed, Landscape.FARMLAND if seed % 4 == 0 else Landscape.MIXED)
        seasons = list(Season)
        first, second = np.random.default_rng(seed).choice(len(seasons), 2, replace=False)
        on_map, seen = (
            world.render(0.0, 0.0, size_px, size_px, season=seasons[index])
            for index in (first, second)
        )
        grounds.append(Ground(f"generated-{seed}", on_map.bgr, seen.bgr, 0.6, seen.heights_m))
        if report:
            report("Generating ground", len(grounds), count)
    return grounds


def read_offsets_px(pair_dir: Path) -> dict[str, tuple[float, float]]:
    """How far right and down `b` shows what `a` shows, for the pairs where it was measurable."""
    path = pair_dir / "registration.csv"
    if not path.exists():
        return {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {
            row["id"]: (float(row["dx_px"]), float(row["dy_px"]))
            for row in csv.DictReader(file)
            if float(row["peak_z"]) >= _MEASURABLE_PEAK_Z
        }


def read_pair(path_a: Path, offset_px: tuple[float, float]) -> tuple[Image, Image]:
    """An image under `a/`, and its twin under `b/` moved on top of it."""
    first, second = read_picture(path_a), read_picture(path_a.parent.parent / "b" / path_a.name)
    shift = np.array([[1.0, 0.0, offset_px[0]], [0.0, 1.0, offset_px[1]]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size = first.shape[1::-1]
    return first, cv2.warpAffine(second, shift, size, flags=flags, borderMode=cv2.BORDER_REFLECT)


def read_picture(path: Path) -> Image:
    """8-bit BGR, whatever the file holds."""
    image = cv2.imread(str(path), cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f"{path} is missing or is not a readable image. Remove or replace it.")
    return image


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, without the hidden files that desktops leave in it."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def load_set(folder: Path, split: Split) -> list[Ground]:
    paired = (folder / "a").is_dir()
    offsets_px = read_offsets_px(folder)
    gsd_m = 1.0 if folder.name in _ONE_METRE_SETS else 0.6
    paths = [
        path
        for path in visible(folder / "a" if paired else folder)
        if path.suffix.lower() in PLAIN_SUFFIXES
    ]
    held_back = sorted({_site(path) for path in paths})[_HELD_BACK_SITES]
    grounds, held_bytes = [], 0
    for path in paths:
        if (_site(path) in held_back) != (split == "held-back"):
            continue
        if paired:
            on_map, seen = read_pair(path, offsets_px.get(path.stem, (0.0, 0.0)))
        else:
            on_map = seen = read_picture(path)
        grounds.append(Ground(f"{folder.name}/{path.stem}", on_map, seen, gsd_m))
        if (held_bytes := held_bytes + on_map.nbytes * (1 + paired)) > _MOST_SET_BYTES:
            raise InputError(
                f"The pictures in {folder} take more than the limit of {_MOST_SET_BYTES >> 30} GB "
                "in memory. Shrink them to about 0.6 m a pixel, or give fewer."
            )
    return grounds


def _site(path: Path) -> str:
    """The name up to its first long number, which names a sheet, or else without its counter."""
    sheet = re.match(r".*?\d{6,}", path.stem)
    return sheet.group() if sheet else path.stem.rstrip("0123456789")
