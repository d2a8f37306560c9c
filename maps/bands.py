"""What the bands of an image file mean, and how they become 8-bit colour."""

import warnings
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NodataShadowWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..engines.arrays import Image, Mask
from .raster import Raster, WrongKind

_SAMPLE_PX = 512
_BORDER_PX = 5
_STRETCH_PERCENTILES = (0.5, 99.5)
_HEIGHT_UNITS = ("m", "metre", "meter", "ft", "foot", "us survey foot")
_BGR = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)

# GDAL ignores alpha where there is a nodata value, and says so. Here both are honoured.
warnings.filterwarnings("ignore", category=NodataShadowWarning, module=__name__)


@dataclass(frozen=True, eq=False)
class Bands:
    colour: tuple[int, ...]  # band numbers: one, or blue, green and red
    masked: bool  # by a nodata value or a mask band
    alpha: tuple[int, float] | None = None  # its band, and the most that counts as clear
    palette: Image | None = None  # (entries, 4) blue, green, red, alpha
    stretch: tuple[float, float] | None = None  # the values that become black and white
    border: int | None = None  # black or white, where it pads a file that declares no gaps

    @classmethod
    def of(cls, raster: Raster) -> "Bands":
        with raster.reading() as dataset:
            colour = _colour_bands(dataset)
            dtype = np.dtype(dataset.dtypes[colour[0] - 1])
            flags = set(dataset.mask_flag_enums[colour[0] - 1])
            masked = not flags & {MaskFlags.all_valid, MaskFlags.alpha}
            bands = cls(colour, masked, _alpha(dataset, raster.focus), _palette(dataset))
            if not (masked or bands.alpha) and bands.palette is None:
                bands = replace(bands, border=_border(dataset, colour))
            if dtype == np.uint8 or bands.palette is not None:
                return bands
            values, valid = bands._read_raw(
                dataset, raster.focus, _sample_shape(raster.focus), "nearest"
            )
        if not valid.any():
            return bands
        black, white = np.percentile(values[valid], _STRETCH_PERCENTILES)
        return replace(bands, stretch=(float(black), float(white)))

    def read(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int]
    ) -> tuple[Image, Mask]:
        """(H, W, 1 or 3) uint8, and where it is valid."""
        method = "average" if self.palette is None else "nearest"  # indices have no mean
        values, valid = self._read_raw(dataset, window, shape, method)
        if self.palette is not None:
            colours = self.palette.take(values[..., 0], axis=0, mode="clip")
            values, valid = colours[..., :3], valid & (colours[..., 3] > 0)
        elif self.stretch is not None:
            black, white = self.stretch
            values = np.where(valid[..., None], values, black).astype(np.float32)
            values = np.clip((values - black) * (255 / max(white - black, 1e-9)) + 0.5, 0, 255)
        return np.ascontiguousarray(values, np.uint8), valid

    def _read_raw(
        self, dataset: DatasetReader, window: Window, shape: tuple[int, int], method: str
    ) -> tuple[Image, Mask]:
        options = {"window": window, "out_shape": shape, "resampling": Resampling[method]}
        values = dataset.read(self.colour, **options)
        valid = np.ones(shape, bool)
        if self.masked:  # pure red is not a gap just because its blue equals the nodata value
            valid &= dataset.read_masks(self.colour, **options).any(0)
        if self.alpha is not None:
            band, clear = self.alpha
            valid &= dataset.read(band, **options) > clear
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(0)
        if self.border is not None:  # a speck of that colour is a shadow or a glint
            plain = (values == self.border).all(0).view(np.uint8)
            valid &= cv2.morphologyEx(plain, cv2.MORPH_OPEN, np.ones((_BORDER_PX,) * 2)) == 0
        return np.stack(list(values), axis=-1), valid


def require_picture(raster: Raster) -> None:
    with raster.reading() as dataset:
        dtype = np.dtype(dataset.dtypes[0])
        in_height_units = (dataset.units[0] or "").lower() in _HEIGHT_UNITS
        if len(_colour_bands(dataset)) == 1 and (dtype.kind != "u" or in_height_units):
            raise WrongKind(
                f"{raster.path} looks like an elevation model (one band of {dtype}), not imagery. "
                "Pass it with --dem. If it is a picture, convert it with "
                "`gdal_translate -ot Byte -scale`."
            )


def _colour_bands(dataset: DatasetReader) -> tuple[int, ...]:
    meanings = dataset.colorinterp
    if all(colour in meanings for colour in _BGR):
        return tuple(meanings.index(colour) + 1 for colour in _BGR)
    return (3, 2, 1) if dataset.count >= 3 else (1,)


def _alpha(dataset: DatasetReader, window: Window) -> tuple[int, float] | None:
    """Many programs label any fourth band alpha. A real one is nearly all clear or opaque."""
    if ColorInterp.alpha not in dataset.colorinterp[1:]:
        return None
    band: int = dataset.colorinterp.index(ColorInterp.alpha, 1) + 1
    sample = dataset.read(band, window=window, out_shape=_sample_shape(window))
    shown = sample[sample > 0]
    if shown.size and np.mean(shown == shown.max()) <= 0.5:
        return None
    return band, 0.5 if sample.max() == 1 else 127


def _border(dataset: DatasetReader, colour: tuple[int, ...]) -> int | None:
    """A picture that has been turned or clipped is padded, and the padding reaches a corner."""
    lefts, tops = ((0, max(side_px - _BORDER_PX, 0)) for side_px in (dataset.width, dataset.height))
    for top, left in product(tops, lefts):
        corner = dataset.read(colour, window=Window(left, top, _BORDER_PX, _BORDER_PX))
        for value in (0, 255, 65535):
            if (corner == value).all():
                return value
    return None


def _palette(dataset: DatasetReader) -> Image | None:
    if dataset.colorinterp[0] != ColorInterp.palette:
        return None
    return np.array(list(dataset.colormap(1).values()), np.uint8)[:, [2, 1, 0, 3]]


def _sample_shape(window: Window) -> tuple[int, int]:
    return min(window.height, _SAMPLE_PX), min(window.width, _SAMPLE_PX)
