"""Places to fly over: a map pack, and the same ground as a camera sees it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
from pilotage.engines.arrays import Floats, Image
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.build import build_pack, upgrade_pack
from pilotage.maps.geodesy import MapFrame
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, Landscape, Season, World
from pilotage.models.imagery import read_offsets_px, read_pair
from pilotage.service.flightlog.ground import Ground

_FRAME = MapFrame(ORIGIN_LAT_DEG, ORIGIN_LON_DEG)
_CRS = f"+proj=tmerc +lat_0={ORIGIN_LAT_DEG} +lon_0={ORIGIN_LON_DEG} +datum=WGS84 +units=m"
PAIR_GSDS_M = {"levir-cd": 0.5, "joplin-tornado": 0.6, "sztaki-airchange": 1.5, "xbd-midwest": 1.0}


@dataclass(frozen=True)
class Site:
    name: str
    pack: MapPack
    ground: Ground


@dataclass(frozen=True)
class Hills:
    world: World

    def heights_m(self, east_m: Floats, north_m: Floats) -> Floats:
        return self.world.elevation_m(east_m, north_m)


@dataclass(frozen=True)
class Workshop:
    """Builds packs in `work_dir`, and finds them there the next time."""

    data_dir: Path
    work_dir: Path
    models: ModelFolder

    def pack(
        self, name: str, imagery: Sequence[Path], dem: Path | None = None, accuracy_m: float = 3.0
    ) -> MapPack:
        path = self.work_dir / f"{name}.pack"
        if path.exists():
            upgrade_pack(path, self.models, threads=1)
        else:
            self.work_dir.mkdir(parents=True, exist_ok=True)
            build_pack(imagery, path, self.models, dem=dem, accuracy_m=accuracy_m, threads=1)
        return MapPack.open(path)

    def flight_pack(self, name: str) -> MapPack:
        folder = self.data_dir / "flights" / name
        dem = folder / "dem.tif"
        return self.pack(name, [folder / "map.tif"], dem if dem.exists() else None)

    def site(
        self, name: str, map_bgr: Image, camera_bgr: Image, gsd_m: float, dem: Path | None = None
    ) -> Site:
        """Black in `map_bgr` is no data. The two are aligned: the map is good to half a pixel."""
        ground = ground_of(camera_bgr, gsd_m)
        raster = self.work_dir / f"{name}.tif"
        if not raster.exists():
            self.work_dir.mkdir(parents=True, exist_ok=True)
            rows, columns = map_bgr.shape[:2]
            transform = rasterio.Affine(gsd_m, 0, ground.west_m, 0, -gsd_m, ground.north_m)
            with rasterio.open(
                raster, "w", "GTiff", columns, rows, 3, _CRS, transform, "uint8", nodata=0
            ) as file:
                file.write(map_bgr.transpose(2, 0, 1)[::-1])
        return Site(name, self.pack(name, [raster], dem, accuracy_m=gsd_m / 2), ground)

    def pairs(self, name: str) -> Iterator[tuple[str, Image, Image]]:
        """Each pair of a set, the later date moved onto the earlier."""
        folder = self.data_dir / "pairs" / name
        offsets_px = read_offsets_px(folder)
        for path in sorted((folder / "a").iterdir()):
            first, second = read_pair(path, offsets_px.get(path.stem, (0.0, 0.0)))
            yield path.stem, np.maximum(first, 1), second

    def generated(
        self,
        seed: int,
        size_m: float,
        landscape: Landscape = Landscape.MIXED,
        gsd_m: float = 0.6,
        dem: Path | None = None,
    ) -> Site:
        on_map, seen = (
            picture_of(World(seed, landscape), size_m, gsd_m, season)
            for season in (Season.SUMMER, Season.AUTUMN)
        )
        name = f"{landscape.value}-{seed}-{size_m:.0f}{'-terrain' if dem else ''}"
        return self.site(name, np.maximum(on_map, 1), seen, gsd_m, dem)


def picture_of(world: World, size_m: float, gsd_m: float, season: Season) -> Image:
    half_px = round(size_m / gsd_m / 2)
    half_m = half_px * gsd_m
    return world.render(-half_m, half_m, 2 * half_px, 2 * half_px, gsd_m, season).bgr


def ground_of(bgr: Image, gsd_m: float) -> Ground:
    """Centred on the origin, and grey: the localizer uses no colour, and grey renders faster."""
    rows, columns = bgr.shape[:2]
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return Ground(grey, gsd_m, -columns * gsd_m / 2, rows * gsd_m / 2, _FRAME)


def mosaic(pictures: Sequence[Image], overlap_px: int = 24) -> Image:
    """Small pictures, cut to one size and faded into each other so that no seam is a landmark."""
    side_px = min(min(picture.shape[:2]) for picture in pictures)
    across = math.isqrt(len(pictures))
    down, step_px = len(pictures) // across, side_px - overlap_px
    total = np.zeros((down * step_px + overlap_px, across * step_px + overlap_px, 4), np.float32)
    ramp = np.minimum(np.arange(1, side_px + 1), overlap_px).astype(np.float32)
    weight = np.outer(*[np.minimum(ramp, ramp[::-1])] * 2)[..., None]
    for index, picture in enumerate(pictures[: across * down]):
        top, left = (step_px * place for place in divmod(index, across))
        part = total[top : top + side_px, left : left + side_px]
        part[..., :3] += picture[:side_px, :side_px] * weight
        part[..., 3:] += weight
    return np.maximum(total[..., :3] / total[..., 3:], 1).astype(np.uint8)
