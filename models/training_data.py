"""Turns whatever imagery a user names into ground to train on, and ground to hold back."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..engines.arrays import Image
from ..engines.errors import InputError
from ..engines.matcher import Matcher
from ..maps.archive import has_signature
from ..maps.files import RASTER_SUFFIXES
from ..maps.imagery import open_imagery
from ..maps.pack import MapPack
from ..maps.raster import Raster, WrongKind
from ..maps.workers import Progress
from .alignment import align
from .cross_view import Place, find_training_places, is_test_split
from .imagery import PLAIN_SUFFIXES, Ground, Split, load_set, read_picture, visible
from .pieces import Piece, cut_imagery, cut_pack, filled
from .thumbnails import middle_square

logger = logging.getLogger(__name__)

_GSD_M = 0.6  # the networks see pixels: whatever is mapped at a coarser level looks like this too
_HOLD_BACK_EVERY = 6
_TILE_PX = 320
_MOST_DRONE_PICTURES = 2400  # about 1 GB once aligned
_MOST_DRONE_PICTURES_A_PLACE = 6
_LEAST_PAIR_PX = 112

Sets = dict[str, list[Ground]]
_Entry = tuple[Split, str, Ground]  # with the name of its set


@dataclass(frozen=True)
class TrainingData:
    train: Sets
    held_back: Sets
    digest: str  # of every pixel, so that a run can tell whether it may resume


def load_training_data(
    paths: Sequence[Path], matcher: Matcher, report: Progress | None = None
) -> TrainingData:
    """Rasters named together are one area. Each pack and each folder is a set, or holds sets.

    `matcher` aligns two views of one place, where there are two.
    """
    loader = _Loader(matcher, report or (lambda stage, done, total: None))
    files = [path for path in paths if not path.is_dir()]
    packs = [path for path in files if path.suffix == ".pack" or has_signature(path)]
    entries = [entry for path in paths if path.is_dir() for entry in loader.folder(path)]
    for path in packs:
        entries += loader.pack(path)
    if rasters := [path for path in files if path not in packs]:
        entries += loader.rasters(rasters[0].stem if len(rasters) == 1 else "imagery", rasters)
    if len(entries) < 2 or all(split == "held-back" for split, _, _ in entries):
        raise InputError(
            f"{paths[0]} holds too little imagery to learn from, or none. Name georeferenced "
            "rasters, a folder of them, a map pack, or the folder of a cross-view benchmark."
        )
    if all(split == "train" for split, _, _ in entries):  # too few sites to hold one back
        count = max(len(entries) // _HOLD_BACK_EVERY, 1)
        entries[-count:] = [("held-back", name, ground) for _, name, ground in entries[-count:]]

    sets: dict[Split, Sets] = {"train": defaultdict(list), "held-back": defaultdict(list)}
    digest = hashlib.sha256()
    for split, name, ground in entries:
        sets[split][name].append(ground)
        for picture in (ground.map_bgr, ground.camera_bgr)[: 1 + ground.has_two_dates]:
            digest.update(picture.tobytes())
    return TrainingData(dict(sets["train"]), dict(sets["held-back"]), digest.hexdigest())


@dataclass(frozen=True)
class _Loader:
    matcher: Matcher
    report: Progress

    def folder(self, path: Path) -> Iterator[_Entry]:
        name = path.resolve().name
        if places := find_training_places(path):
            yield from self._benchmark(name, places)
        elif (path / "train").is_dir():  # what lies beside it is there to test on
            yield from self.folder(path / "train")
        elif is_test_split(path):
            raise InputError(
                f"{path} holds a benchmark's test split, which is not to be trained on. Name the "
                "folder that holds its train/ or Training/."
            )
        elif (path / "a").is_dir() and (path / "b").is_dir():
            first = _image_files(path / "a")
            yield from _plain(path) if _are_plain(first) else self._two_dates(name, path)
        elif files := _image_files(path):
            yield from _plain(path) if _are_plain(files) else self.rasters(name, [path])
        else:
            for held in visible(path):
                if held.is_dir() and not path.resolve().is_relative_to(held.resolve()):
                    yield from self.folder(held)
                elif held.suffix == ".pack":
                    yield from self.pack(held)

    def pack(self, path: Path) -> Iterator[_Entry]:
        with MapPack.open(path) as pack:
            return _one_date(path.stem, cut_pack(pack, self.report))

    def rasters(self, name: str, paths: Sequence[Path]) -> Iterator[_Entry]:
        return _one_date(name, cut_imagery(open_imagery(paths), self.report))

    def _two_dates(self, name: str, folder: Path) -> Iterator[_Entry]:
        on_map, seen = (open_imagery([folder / date]) for date in "ab")
        pieces = cut_imagery(on_map, self.report)
        for index, (split, _, ground) in enumerate(_one_date(name, pieces)):
            piece, side_px = pieces[index], len(ground.map_bgr)
            corner_m = seen.frame.to_grid(*on_map.frame.to_geodetic(piece.west_m, piece.north_m))
            bgr = filled(*seen.read(*corner_m, side_px, side_px, piece.gsd_m))
            if bgr is not None and (pair := self._pair(ground.name, bgr, piece.bgr)):
                yield split, f"{name}, two dates", pair
            else:
                yield split, name, ground
            self.report("Aligning the dates", index + 1, len(pieces))

    def _benchmark(self, name: str, places: list[Place]) -> Iterator[_Entry]:
        """A drone's picture that cannot be laid on its satellite tile is ground of one date."""
        each = int(np.clip(_MOST_DRONE_PICTURES // len(places), 1, _MOST_DRONE_PICTURES_A_PLACE))
        rng, tried, aligned = np.random.default_rng(0), 0, 0
        chosen = np.sort(rng.permutation(len(places))[:_MOST_DRONE_PICTURES])
        for index, place in enumerate(places[number] for number in chosen):
            # The last places, together: in DenseUAV, places with nearby numbers overlap.
            held_back = index >= len(chosen) - max(len(chosen) // _HOLD_BACK_EVERY, 1)
            split: Split = "held-back" if held_back else "train"
            tile_path = place.satellite[rng.integers(len(place.satellite))]
            tile = middle_square(read_picture(tile_path), _TILE_PX)
            yield split, name, Ground(f"{name}/{place.name}", tile, tile, _GSD_M)
            for number in rng.permutation(len(place.drone))[:each]:
                seen, label = read_picture(place.drone[number]), f"{name}/{place.name}/{number}"
                if pair := self._pair(label, seen, tile):
                    yield split, f"{name}, aligned", pair
                else:
                    seen = middle_square(seen, _TILE_PX)
                    yield split, name, Ground(label, seen, seen, _GSD_M)
                tried, aligned = tried + 1, aligned + bool(pair)
            self.report("Aligning drone and satellite", index + 1, len(chosen))
        logger.info("%d of %d drone pictures lie on their satellite tiles.", aligned, tried)

    def _pair(self, name: str, seen_bgr: Image, map_bgr: Image) -> Ground | None:
        """The largest square that both pictures show."""
        alignment = align(seen_bgr, map_bgr, self.matcher)
        inside = np.pad(alignment.valid, 1).astype(np.uint8)
        room_px = cv2.distanceTransform(inside, cv2.DIST_C, 3)[1:-1, 1:-1].astype(int) - 1
        half_px = room_px.max()
        if not alignment.proved or 2 * half_px < _LEAST_PAIR_PX:
            return None
        row, column = np.unravel_index(room_px.argmax(), room_px.shape)
        square = np.s_[row - half_px : row + half_px, column - half_px : column + half_px]
        return Ground(name, map_bgr[square].copy(), alignment.bgr[square].copy(), _GSD_M)


def _one_date(name: str, pieces: Sequence[Piece]) -> Iterator[_Entry]:
    for index, piece in enumerate(pieces):
        split: Split = "train" if index % _HOLD_BACK_EVERY else "held-back"
        yield split, name, Ground(f"{name}/{index}", piece.bgr, piece.bgr, _GSD_M)


def _plain(folder: Path) -> Iterator[_Entry]:
    logger.info("%s has no georeference, so it is taken to be near %.1f m/px.", folder, _GSD_M)
    splits: tuple[Split, ...] = ("train", "held-back")
    for split in splits:
        yield from ((split, folder.resolve().name, ground) for ground in load_set(folder, split))


def _image_files(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in RASTER_SUFFIXES]


def _are_plain(files: Sequence[Path]) -> bool:
    """Whether they are ordinary pictures, with no world files to place them."""
    if not files or any(path.suffix.lower() not in PLAIN_SUFFIXES for path in files):
        return False
    try:
        Raster.open(files[0])
    except WrongKind:
        return True
    return False
