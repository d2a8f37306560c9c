"""The folders of University-1652, SUES-200, DenseUAV and IR-VL328: pictures labelled by place."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..engines.errors import InputError
from .imagery import PLAIN_SUFFIXES, visible

logger = logging.getLogger(__name__)

Pictures = Mapping[str, list[Path]]  # by place
Positions = Mapping[str, tuple[float, float]]  # latitude and longitude by place

_SUFFIXES = (*PLAIN_SUFFIXES, ".tif", ".tiff", ".bmp", ".webp")
_POSITIONS_NAME = "Dense_GPS_ALL.txt"
_POSITION_LINE = re.compile(
    r"\s*(?:.*[/\\])?(?P<place>[^/\\]+)[/\\][^/\\]+?\s+E(?P<lon>-?\d+\.?\d*)\s+N(?P<lat>-?\d+\.?\d*)"
    r"(?:\s.*)?"
)
_SUES_SATELLITE, _SUES_TRAINING_LIST = "satellite-view", "indexs.yaml"


@dataclass(frozen=True)
class Task:
    """Queries from one platform, to be found in a gallery from the other."""

    part: str  # SUES-200 is scored at each height; the others have one part, with no name
    from_drone: bool
    queries: Pictures
    gallery: Pictures

    @property
    def direction(self) -> str:
        return "drone-to-satellite" if self.from_drone else "satellite-to-drone"


@dataclass(frozen=True)
class Place:
    name: str
    drone: list[Path]
    satellite: list[Path]


def find_tasks(root: Path) -> list[Task]:
    """The test split. `root` is the set's own folder, or the one that holds its queries."""
    if (root / _SUES_SATELLITE).is_dir():
        return _unsplit_sues_tasks(root)
    tasks = []
    for part, folder in _parts(root, "test", "Testing"):
        for source, target in (("drone", "satellite"), ("satellite", "drone")):
            queries, gallery = folder / f"query_{source}", folder / f"gallery_{target}"
            if queries.is_dir() and gallery.is_dir():
                tasks.append(Task(part, source == "drone", _pictures(queries), _pictures(gallery)))
    if not tasks:
        raise InputError(
            f"{root} holds no test split: no query_drone/ beside a gallery_satellite/, nor the "
            "reverse. Name the folder of University-1652, SUES-200, DenseUAV or IR-VL328."
        )
    return tasks


def find_training_places(root: Path) -> list[Place]:
    """The training split, with all of SUES-200's heights together. Empty for any other folder."""
    views = [
        (_pictures(folder / "drone"), _pictures(folder / "satellite"))
        for _, folder in _parts(root, "train", "Training")
        if (folder / "drone").is_dir() and (folder / "satellite").is_dir()
    ]
    if (root / _SUES_SATELLITE).is_dir():
        satellite, listed = _pictures(root / _SUES_SATELLITE), _sues_training_names(root)
        satellite = _only(satellite, lambda name: listed is None or name in listed)
        views = [(drone, satellite) for drone in _sues_drone_by_height(root).values()]
    places: dict[str, Place] = {}
    for drone, satellite in views:
        for name in sorted(drone.keys() & satellite.keys()):
            places.setdefault(name, Place(name, [], satellite[name])).drone.extend(drone[name])
    return list(places.values())


def is_test_split(folder: Path) -> bool:
    return any(any(part.glob("query_*")) for _, part in _parts(folder, "test", "Testing"))


def read_positions(root: Path) -> Positions | None:
    """DenseUAV's list, from `root` or the folder above it. None for the other sets."""
    paths = [folder / _POSITIONS_NAME for folder in (root, root.resolve().parent)]
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return None
    positions = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if (found := _POSITION_LINE.fullmatch(line)) and abs(float(found["lat"])) <= 90:
            positions[_label(found["place"])] = float(found["lat"]), float(found["lon"])
        elif line.strip():
            raise InputError(
                f"Line {number} of {path} is not `PLACE/PICTURE E<longitude> N<latitude> ...`. "
                "Correct it, or copy the file from DenseUAV again."
            )
    return positions


def _parts(root: Path, split: str, split_by_height: str) -> list[tuple[str, Path]]:
    by_height = root / split_by_height if (root / split_by_height).is_dir() else root
    heights = [path for path in visible(by_height) if path.name.isdecimal() and path.is_dir()]
    return [("", root), ("", root / split), *((f"{path.name} m", path) for path in heights)]


def _pictures(folder: Path, inside: str = "") -> Pictures:
    found = {
        _label(place.name): paths
        for place in visible(folder)
        if (place / inside).is_dir()
        if (paths := [p for p in visible(place / inside) if p.suffix.lower() in _SUFFIXES])
    }
    if not found:
        raise InputError(
            f"{folder} holds no pictures. It needs a folder for each place, with the pictures "
            "inside: check that the set was unpacked whole."
        )
    return found


def _label(name: str) -> str:
    """The benchmarks read a folder's name as a number, so 0007 and 7 are one place."""
    return str(int(name)) if name.isdecimal() else name


def _only(pictures: Pictures, wanted: Callable[[str], bool]) -> Pictures:
    return {name: paths for name, paths in pictures.items() if wanted(name)}


def _unsplit_sues_tasks(root: Path) -> list[Task]:
    satellite, training = _pictures(root / _SUES_SATELLITE), _sues_training_names(root) or set()
    return [
        Task(f"{height} m", queries is drone, _only(queries, lambda n: n not in training), gallery)
        for height, drone in _sues_drone_by_height(root).items()
        for queries, gallery in ((drone, satellite), (satellite, drone))
    ]


def _sues_drone_by_height(root: Path) -> dict[str, Pictures]:
    folder = next((path for path in sorted(root.glob("drone*")) if path.is_dir()), root / "drone")
    heights = {path.name for path in folder.glob("*/*") if path.name.isdecimal()}
    if not heights:
        raise InputError(
            f"{root} has SUES-200's satellite pictures, but no drone*/PLACE/HEIGHT/ folders. "
            "Check that the set was unpacked whole."
        )
    return {height: _pictures(folder, height) for height in sorted(heights, key=int)}


def _sues_training_names(root: Path) -> set[str] | None:
    if (path := root / _SUES_TRAINING_LIST).is_file():
        return set(map(_label, re.findall(r"\d+", path.read_text("utf-8", "replace"))))
    logger.warning(
        "%s is not split, so all its places are used. For the published split, put the "
        "benchmark's script/%s in it.",
        root,
        _SUES_TRAINING_LIST,
    )
    return None
