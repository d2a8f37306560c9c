"""Reads a YOLO-format set of labelled images, in the layouts that labelling tools write."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from ...engines.arrays import Floats, Ints
from ...engines.errors import InputError
from .labels import GSD_M, Labelled, at_map_scale, outline_of, with_boxes
from .taxonomy import class_indices, spoken_for

logger = logging.getLogger(__name__)

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_NAME_FILES = ("data.yaml", "*.yaml", "*.yml", "classes.txt", "*.names", "*/classes.txt")
_HELD_BACK_FOLDERS = ("val", "valid", "validation", "test")
_HELD_BACK = slice(1, None, 4)
_FEWEST_SITES = 4
_LONGEST_RUN = 5  # images in a row, which often show the same ground, stay on one side
_GSD_RANGE_M = (0.01, 5.0)
_MOST_PX = 10**9  # at the map's scale: 360 km2, and 4 GB of memory
_EDGE_SLACK = 0.5  # tools let a box hang over the edge; anything further out is in pixels


@dataclass(frozen=True)
class YoloSet:
    name: str
    classes: Ints  # ours for each of the set's, or -1
    gsd_m: float
    train: Sequence[Path]
    held_back: Sequence[Path]

    @classmethod
    def open(
        cls, path: Path, gsd_m: float | None = None, renames: Mapping[str, str] | None = None
    ) -> "YoloSet":
        """`path` is a data.yaml or the set's folder. A `gsd_m` in the file comes first."""
        folder = (path if path.is_dir() else path.parent).resolve()
        source = _find_names(path) if path.is_dir() else path
        settings = _read_settings(source)
        stated_m = settings.get("gsd_m", gsd_m)
        gsd_m = GSD_M if stated_m is None else stated_m
        if not isinstance(gsd_m, int | float) or not _GSD_RANGE_M[0] <= gsd_m <= _GSD_RANGE_M[1]:
            raise InputError(
                f"{gsd_m!r} cannot be the size of a pixel of {path}. Give it in metres, from "
                f"{_GSD_RANGE_M[0]} to {_GSD_RANGE_M[1]}."
            )
        if settings.get("train"):
            train, val = (_listed(folder, settings, part) for part in ("train", "val"))
            train_only = set(train)
            held_back = [image for image in val if image not in train_only]
        else:
            train, held_back = _by_folder(folder)
        if not train + held_back:
            raise InputError(f"{folder} holds no images. Give a folder with images/ and labels/.")
        if not any(_label_path(image).is_file() for image in train + held_back):
            raise InputError(
                f"No image of {path} has labels. Those of {(train + held_back)[0]} belong in "
                f"{_label_path((train + held_back)[0])}."
            )
        if not held_back:
            train, held_back = _by_site(train)
        classes = class_indices(settings["names"], renames or {})
        if stated_m is None:
            logger.warning("Taking a pixel of %s to be %s m. If it is not, add --gsd.", path, GSD_M)
        return cls(folder.name, classes, gsd_m, train, held_back)

    def read(self, paths: Sequence[Path]) -> list[Labelled]:
        """At the map's scale. An image with no label file holds nothing, as YOLO has it."""
        images, total_px = [], 0
        for path in paths:
            classes, shapes = _read_labels(_label_path(path), self.classes)
            if not path.is_file() or (bgr := cv2.imread(str(path), cv2.IMREAD_COLOR)) is None:
                raise InputError(f"{path} is not a readable image. Remove or replace it.")
            total_px += round(bgr[..., 0].size * (self.gsd_m / GSD_M) ** 2)
            if total_px > _MOST_PX:
                raise InputError(
                    f"At {self.gsd_m} m a pixel, {self.name} covers more than "
                    f"{_MOST_PX * GSD_M**2 / 1e6:.0f} km2. Check --gsd, or give fewer images."
                )
            bgr = at_map_scale(bgr, self.gsd_m)
            shapes_px = [shape * bgr.shape[1::-1] for shape in shapes]
            # Two points are a box's centre and size. More are a polygon, which needs no fitting.
            boxes_px = np.reshape([shape_px[:2] for shape_px in shapes_px], (-1, 4))
            image = with_boxes(bgr, boxes_px, classes, spoken_for(self.classes))
            for outline_px, shape_px in zip(image.outlines_px, shapes_px, strict=True):
                if len(shape_px) > 2:
                    outline_px[:] = outline_of(shape_px)
            images.append(image)
        return images


def _find_names(folder: Path) -> Path:
    for pattern in _NAME_FILES:
        if found := [path for path in sorted(folder.glob(pattern)) if _is_own(path, folder)]:
            return found[0]
    raise InputError(
        f"{folder} does not name its classes. Give the folder of one set, holding a data.yaml "
        "with 'names:', or a classes.txt with one name a line."
    )


def _is_own(path: Path, folder: Path) -> bool:
    """Not the file of another set, in a folder of sets."""
    return not path.name.startswith(".") and (
        path.parent == folder or not (path.parent / "labels").is_dir()
    )


def _read_settings(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        settings: Any = {"names": [line.strip() for line in text.splitlines() if line.strip()]}
    else:
        try:
            settings = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML. Correct this: {error}") from error
    names = settings.get("names") if isinstance(settings, dict) else None
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not names or None in names:
        raise InputError(
            f"{path} must name its classes, numbered from 0, as in 'names: [building, bridge]'."
        )
    return {**settings, "names": [str(name) for name in names]}


def _listed(folder: Path, settings: Mapping[str, Any], part: str) -> list[Path]:
    """The images of a data.yaml's `train` or `val`: folders, or text files that list them."""
    entries = settings.get(part) or []
    root = folder / str(settings.get("path") or "")
    images = []
    for entry in (
        str(e).replace("\\", "/") for e in (entries if isinstance(entries, list) else [entries])
    ):
        # `path` is often that of another machine, and Roboflow writes ../ for the set's own folder.
        places = (root / entry, folder / entry.removeprefix("../"), folder / entry)
        place = next((each for each in places if each.exists()), None)
        if place is None:
            raise InputError(f"'{part}: {entry}' is not in {folder}. Correct it in the data.yaml.")
        if place.is_dir():
            images += _images_under(place)
        else:
            lines = map(str.strip, _read_text(place).splitlines())
            images += [place.parent / line for line in lines if line]
    return images


def _images_under(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(".")
    ]


def _by_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    images = _images_under(folder)
    # Where there are folders called images, pictures elsewhere are previews and plots.
    images = [path for path in images if "images" in path.relative_to(folder).parts] or images
    held = {p for p in images if set(p.relative_to(folder).parts) & set(_HELD_BACK_FOLDERS)}
    return [path for path in images if path not in held], sorted(held)


def _by_site(images: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """A site is a name without its last number. Where that tells too few apart, runs of images."""
    sites: list[Any] = [re.sub(r"\d+$", "", path.stem) for path in images]
    if len(set(sites)) < _FEWEST_SITES:
        run = min(max(len(images) // 8, 1), _LONGEST_RUN)
        sites = [index // run for index in range(len(images))]
    chosen = set(sorted(set(sites))[_HELD_BACK])
    held = {path for path, site in zip(images, sites, strict=True) if site in chosen}
    return [path for path in images if path not in held], sorted(held)


def _label_path(image: Path) -> Path:
    beside = image.with_suffix(".txt")
    before, found, after = beside.as_posix().rpartition("/images/")
    return Path(before, "labels", after) if found and not beside.is_file() else beside


def _read_labels(path: Path, ours: Ints) -> tuple[Ints, list[Floats]]:
    """The classes that we know, and each one's (N, 2) numbers, as shares of the image's size."""
    classes, shapes = [], []
    for number, line in enumerate(_read_text(path).splitlines() if path.is_file() else (), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            index, *values = map(float, line.split())
            # A lone number at the end is a detector's confidence.
            shape = np.array(values[: len(values) // 2 * 2], np.float32).reshape(-1, 2)
        except ValueError:
            index, shape = 0, np.zeros((0, 2), np.float32)
        if len(shape) < 2:
            raise InputError(
                f"{where}: cannot read {line[:60]!r}. Write 'class x y width height', or a class "
                "and a polygon's points, with spaces between the numbers and decimal points."
            )
        if index not in range(len(ours)):
            raise InputError(
                f"{where}: there is no class {index:g}. The set names classes 0 to {len(ours) - 1}."
            )
        if not (np.abs(shape - 0.5) <= 0.5 + _EDGE_SLACK).all():
            raise InputError(
                f"{where}: the numbers must be from 0 to 1. Divide pixels by the image's size."
            )
        size = shape[1] if len(shape) == 2 else np.ptp(shape, axis=0)
        if ours[int(index)] >= 0 and (size > 0).all():
            classes.append(ours[int(index)])
            shapes.append(shape)
    return np.array(classes, np.int64), shapes


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as UTF-8 text.") from error
