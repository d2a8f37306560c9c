"""Pilotage as a library: open a map, pass it frames or photos, get positions."""

import os
from pathlib import Path

from ..engines.arrays import Image
from ..engines.errors import InputError
from ..maps.pack import MapPack
from .flightlog import camera_file
from .footage.finder import Finder
from .footage.given import Given
from .footage.photos import read_photo
from .localization.camera import Camera
from .localization.localizer import Localizer
from .localization.records import (
    Attitude,
    Datum,
    Estimate,
    Height,
    Observation,
    Place,
    Prior,
    Reason,
    Source,
    Status,
    Velocity,
)
from .localization.settings import LocalizerSettings as Settings
from .weights import open_models

__all__ = [
    "Camera",
    "Datum",
    "Estimate",
    "InputError",
    "Map",
    "Place",
    "Prior",
    "Reason",
    "Settings",
    "Source",
    "Status",
    "Tracker",
    "Velocity",
    "read_camera",
]

FilePath = str | os.PathLike[str]


def read_camera(path: FilePath) -> Camera:
    """A `camera.json`, or a calibration from OpenCV, ROS or Kalibr."""
    return camera_file.read_camera(Path(path))


class Tracker:
    """Follows one camera's frames, in the order of their times. `Map.tracker` makes one."""

    def __init__(self, localizer: Localizer) -> None:
        self._localizer = localizer

    def update(
        self,
        image: Image | None,
        *,
        time_s: float,
        height_m: float | None,
        roll_deg: float | None,
        pitch_deg: float | None,
        yaw_deg: float | None = None,
        datum: Datum | str = Datum.GROUND,
        gnss: Place | None = None,
    ) -> Estimate:
        """The position at this frame. A reading that is None or NaN is unknown.

        `image` is grey or BGR, 8 or 16 bit, of the camera's size, and may be reused afterwards.
        The angles are the camera's: roll and pitch of 0 look straight down, and yaw is the true
        bearing of the image's top. `time_s` is on any steady clock.
        """
        attitude = None
        if roll_deg is not None and pitch_deg is not None:
            attitude = Attitude(roll_deg, pitch_deg, yaw_deg)
        height = None if height_m is None else Height(height_m, Datum(datum))
        return self._localizer.process(Observation(time_s, image, attitude, height, gnss))

    def reset(self) -> None:
        """Forget the position, and all that has been learned about the sensors."""
        self._localizer.reset()


class Map:
    """An open map pack, with the models that go with it. Use it in a `with`, or close it."""

    def __init__(
        self,
        path: FilePath,
        *,
        settings: Settings | None = None,
        prior: Prior | None = None,
        models: FilePath | None = None,
        threads: int = 1,
    ) -> None:
        folder = open_models(None if models is None else Path(models))
        self._pack = MapPack.open(Path(path))
        try:
            self._finder = Finder(self._pack, folder, settings, prior, threads)
        except BaseException:
            self._pack.close()
            raise

    def tracker(self, camera: Camera) -> Tracker:
        """Each has engines of its own, so several can run in as many threads."""
        return Tracker(self._finder.new_localizer(camera))

    def locate(
        self,
        photo: FilePath,
        *,
        camera: Camera | None = None,
        hfov_deg: float | None = None,
        height_m: float | None = None,
        roll_deg: float | None = None,
        pitch_deg: float | None = None,
        yaw_deg: float | None = None,
    ) -> Estimate:
        """Where one photo was taken from. The arguments overrule its metadata.

        Call it from one thread at a time.
        """
        given = Given(camera, hfov_deg, height_m, roll_deg, pitch_deg, yaw_deg)
        shot = read_photo(Path(photo), given)
        return self._finder.locate(shot, shot.observation())

    def close(self) -> None:
        self._pack.close()

    def __enter__(self) -> "Map":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
