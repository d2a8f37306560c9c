"""Smooth noise that depends on position alone."""

import zlib

import cv2
import numpy as np

from ...engines.arrays import Floats


def value_noise(
    key: str,
    first_m: complex,
    size_px: int,
    gsd_m: float,
    wavelength_m: float,
    period_m: float | None,
) -> Floats:
    """A square of values within about +-1. `first_m` is the centre of its north-west pixel."""
    step = gsd_m / wavelength_m
    start = np.array([first_m.real, -first_m.imag]) / wavelength_m
    first_knot = np.floor(start).astype(np.int64) - 2
    knots = first_knot[:, None] + np.arange(int(size_px * step) + 6)
    if period_m is not None:
        knots %= max(round(period_m / wavelength_m), 1)
    columns, rows = knots.astype(np.uint32)
    salt = np.uint32(zlib.crc32(f"{key} {wavelength_m}".encode()))
    bits = _scramble(_scramble(rows ^ salt)[:, None] + columns * np.uint32(0x9E3779B1))
    values = bits.view(np.int32).astype(np.float32) / 2**31
    knot_from_pixel = np.column_stack([np.eye(2) * step, start - first_knot])
    return cv2.warpAffine(
        values, knot_from_pixel, (size_px, size_px), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )


def _scramble(bits: Floats) -> Floats:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ (bits >> 16))
