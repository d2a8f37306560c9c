"""A video with the aircraft's own subtitles, or with nothing at all."""

import logging
import statistics
from collections.abc import Sequence

from ...engines.errors import InputError
from ..localization.camera import Camera
from ..localization.records import Attitude, Datum
from .aim import GIMBAL_SIGMA_DEG, GIVEN_SIGMA_DEG, from_gimbal
from .film import Film
from .given import Given
from .lens import from_equivalent, reduced
from .subtitles import Cue
from .track import Channel, Track, slow_channel
from .video import Video

# DJI's wide lenses run from 20 to 28 mm. Looking down, the difference is only one of height.
_USUAL_EQUIVALENT_MM = 24.0

_log = logging.getLogger(__name__)


def subtitled_film(video: Video, cues: Sequence[Cue], given: Given) -> Film:
    focals_mm = [(cue.equivalent_mm or _USUAL_EQUIVALENT_MM) * cue.zoom for cue in cues]
    usual_mm = statistics.mode(focals_mm) if cues else None
    camera = _camera(video, cues, given, usual_mm)
    zoom = None
    if usual_mm and len(set(focals_mm)) > 1:
        _log.warning("The video zooms. Only its frames at %.0f mm are used.", usual_mm)
        zoom = Channel(
            [(cue.time_s, mm / usual_mm) for cue, mm in zip(cues, focals_mm, strict=True)]
        )

    relative = [(c.time_s, c.above_takeoff_m) for c in cues if c.above_takeoff_m is not None]
    absolute = [(cue.time_s, cue.altitude_m) for cue in cues if cue.altitude_m is not None]
    datum = Datum.TAKEOFF if relative else Datum.SEA_LEVEL
    positions = [(cue.time_s, *cue.position) for cue in cues if cue.position]
    track = Track(
        {datum: slow_channel(relative or absolute)}, slow_channel(positions, degrees=True)
    )

    # Some models write zeros for the gimbal, whichever way it points.
    has_gimbal = any(cue.gimbal and any(cue.gimbal) for cue in cues)
    has_tilt = has_gimbal and given.pitch_deg is None
    attitudes = {
        cue.time_s: attitude for cue in cues if (attitude := _attitude(cue, has_gimbal, has_tilt))
    }
    has_heading = given.yaw_deg is None and any(one.yaw_deg for one in attitudes.values())
    samples = [
        (time_s, one.roll_deg, one.pitch_deg, (one.yaw_deg or 0.0) if has_heading else 0.0)
        for time_s, one in attitudes.items()
    ]
    if given.yaw_deg is not None:
        samples = [(*sample[:3], given.yaw_deg) for sample in samples]
    stated_sigma_deg = GIMBAL_SIGMA_DEG if has_gimbal else None
    return Film(
        video,
        reduced(camera),
        track,
        carrier=Channel(samples, degrees=True) if samples else None,
        has_heading=has_heading or given.yaw_deg is not None,
        mount_deg=(
            given.roll_deg or 0.0,
            given.pitch_deg or 0.0,
            0.0 if samples else given.yaw_deg or 0.0,
        ),
        mount_sigma_deg=stated_sigma_deg if given.pitch_deg is None else GIVEN_SIGMA_DEG,
        zoom=zoom,
    )


def _camera(video: Video, cues: Sequence[Cue], given: Given, usual_mm: float | None) -> Camera:
    if camera := given.camera_for(str(video.path), video.size_px):
        return camera
    if usual_mm is None:
        raise InputError(
            f"{video.path} has no .srt, .tlog or .bin of the same name. Name its log with --log, "
            "or give --hfov-deg or --camera to do without."
        )
    if not any(cue.equivalent_mm for cue in cues):
        _log.warning(
            "The subtitles do not state the lens, so it is taken to be %.0f mm. Unless the camera "
            "looks straight down, give --hfov-deg.",
            usual_mm,
        )
    return from_equivalent(video.size_px, usual_mm)


def _attitude(cue: Cue, has_gimbal: bool, has_tilt: bool) -> Attitude | None:
    """Without the tilt, that of a level mount."""
    if has_gimbal and cue.gimbal:
        roll_deg, pitch_deg, yaw_deg = cue.gimbal
        return from_gimbal(roll_deg, pitch_deg if has_tilt else -90.0, yaw_deg)
    if has_gimbal or cue.heading_deg is None:
        return None
    return Attitude(0.0, 0.0, cue.heading_deg)
