import numpy as np
import pytest
from pilotage.engines.matcher import SHARPNESS
from pilotage.service.localization.correlation import correlate
from pilotage.service.localization.magnified import ZOOM, MagnifiedLevel


class ArrayLevel:
    gsd_m = 0.5

    def __init__(self, cells):
        self.cells = cells

    def descriptors(self, row, column, rows, columns):
        return self.cells[row : row + rows, column : column + columns]


@pytest.mark.parametrize("radius", [4, 9, 12, 22])
def test_surfaces_are_plain_dot_products(radius):
    rng = np.random.default_rng(radius)
    cells = rng.normal(size=(90, 90, 16)).astype(np.float32)
    patches = rng.normal(size=(3, 6, 6, 16)).astype(np.float32)
    centres = np.array([[26, 30], [41, 25], [33, 57]])
    surfaces = correlate(patches, centres * (2.0, -2.0), ArrayLevel(cells), radius)
    for patch, (column, row), logits in zip(patches, centres, surfaces.logits, strict=True):
        for down, right in np.ndindex(logits.shape):
            top, left = row + down - radius - 3, column + right - radius - 3
            dot = (patch * cells[top : top + 6, left : left + 6]).sum()
            assert logits[down, right] == pytest.approx(dot * SHARPNESS / 36, abs=1e-3)


def test_magnifying_moves_nothing():
    class Spot:
        gsd_m = 0.6

        def imagery(self, top, left, rows, columns):
            y_px, x_px = np.mgrid[top : top + rows, left : left + columns] + 0.5
            spot = 250 * np.exp(-((x_px + 20.3) ** 2 + (y_px - 31.6) ** 2) / 12)
            return np.dstack([spot] * 3).astype(np.uint8), np.ones((rows, columns), bool)

    bgr, valid = MagnifiedLevel(Spot(), None).imagery(17, -61, 64, 64)
    y_px, x_px = np.mgrid[17:81, -61:3] + 0.5
    centre = [np.average(axis, weights=bgr[..., 0]) / ZOOM for axis in (x_px, y_px)]
    assert centre == pytest.approx([-20.3, 31.6], abs=0.05) and valid.all()
