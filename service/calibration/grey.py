"""Any picture as the 8 bit grey that the localizer would make of it."""

from ...engines.arrays import Image
from ..localization.camera import Camera
from ..localization.frame import Frame
from ..localization.records import Attitude


def to_grey(image: Image) -> Image:
    any_lens = Camera.from_hfov(image.shape[1], image.shape[0], 90.0)
    return Frame(image, any_lens, Attitude(0.0, 0.0, None)).grey
