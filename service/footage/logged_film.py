"""A video beside an autopilot's log, which has to be lined up with it."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np

from ...engines.errors import InputError
from ..localization.camera import Camera
from .aim import GIMBAL_SIGMA_DEG, GIVEN_SIGMA_DEG
from .autopilot_log import AutopilotLog, read_autopilot_log
from .film import Film
from .given import Given
from .lens import reduced
from .mounting import Mounting
from .sync import PAIR_S, Sync, find_sync
from .track import Channel
from .video import Video

_LIKELIEST = (Mounting.GIMBAL, Mounting.FIXED, Mounting.LEVEL)
_SAME_LENGTH_S = 2.0
_NOTABLE_DELAY_S = 0.1
_MAX_SIGMA_DEG = 10.0

_log = logging.getLogger(__name__)


def logged_film(
    video: Video, path: Path, given: Given, mounting: Mounting | None, offset_s: float | None
) -> Film:
    """The given angles are the camera's on its mount. What is not given is looked for."""
    whole = given.camera_for(str(video.path), video.size_px)
    if whole is None:
        raise InputError(
            f"A log does not say what lens took {video.path}. Give --hfov-deg or --camera, or put "
            "a camera.json beside the video."
        )
    camera, log = reduced(whole), read_autopilot_log(path)
    if mounting and mounting not in log.mounts:
        raise InputError(f"{path} holds no angles of a gimbal. Use --mount level or fixed.")
    choices = [mounting] if mounting else [one for one in _LIKELIEST if one in log.mounts]
    found = None
    if None in (offset_s, mounting, given.pitch_deg):
        found = _look(video, camera, log, choices, given, offset_s)

    offset_s, how = _offset_s(video, log, path, offset_s, found)
    if not mounting and not found:
        _log.warning("The flight does not show how the camera is carried. Check --mount.")
    mounting = found.mounting if found else choices[0]
    found_roll_deg, found_pitch_deg = (found and found.tilt_deg) or (0.0, 0.0)
    roll_deg = found_roll_deg if given.roll_deg is None else given.roll_deg
    pitch_deg = found_pitch_deg if given.pitch_deg is None else given.pitch_deg
    yaw_deg = ((found and found.yaw_deg) or 0.0) if given.yaw_deg is None else given.yaw_deg
    mount_sigma_deg = GIMBAL_SIGMA_DEG if mounting is Mounting.GIMBAL else None
    mount = mounting.value
    if given.pitch_deg is not None or (found and found.tilt_deg):
        mount_sigma_deg = GIVEN_SIGMA_DEG
        mount += f", roll {roll_deg:.1f}, pitch {pitch_deg:.1f}, yaw {yaw_deg:.1f} degrees"
    return Film(
        video,
        camera,
        log.track,
        log.mounts[mounting],
        has_heading=True,
        mount_deg=(roll_deg, pitch_deg, yaw_deg),
        mount_sigma_deg=mount_sigma_deg,
        attitude_sigma_deg=_between_samples_deg(log.mounts[mounting], offset_s, video.duration_s),
        offset_s=offset_s,
        facts={"Offset": f"{offset_s:.2f} s, {how}", "Mount": mount},
    )


def _look(
    video: Video,
    camera: Camera,
    log: AutopilotLog,
    choices: list[Mounting],
    given: Given,
    offset_s: float | None,
) -> Sync | None:
    _log.info("Comparing how the pictures turn with how the log does.")
    mounts = {mounting: log.mounts[mounting] for mounting in choices}
    with closing(video.frames(PAIR_S, (camera.width_px, camera.height_px))) as frames:
        return find_sync(frames, camera, mounts, given.pitch_deg, offset_s)


def _offset_s(
    video: Video, log: AutopilotLog, path: Path, given_s: float | None, found: Sync | None
) -> tuple[float, str]:
    if given_s is not None:
        if given_s >= log.duration_s or (video.duration_s and given_s <= -video.duration_s):
            raise InputError(
                f"With --offset-s {given_s:g}, the video misses the log's {log.duration_s:.0f} s. "
                "Give the seconds from the start of the log to the start of the video."
            )
        if found and abs(found.offset_s - given_s) > _NOTABLE_DELAY_S:
            _log.warning("The turns fit better with --offset-s %.2f.", found.offset_s)
        return given_s, "as given"
    if found:
        return found.offset_s, "by the turns"
    if abs(log.duration_s - video.duration_s) < _SAME_LENGTH_S:
        _log.warning("The turns do not show the offset. Check --offset-s.")
        return 0.0, "since both are as long"
    raise InputError(
        f"The turns in {video.path} fit no one place in {path}. Give --offset-s, the seconds from "
        "the start of the log to the start of the video, and check that they are of one flight."
    )


def _between_samples_deg(angles: Channel, start_s: float, duration_s: float) -> float:
    """How far a straight line strays from the tilt, in a log as slow as a radio makes it."""
    during = (angles.times_s >= start_s) & (angles.times_s <= start_s + (duration_s or np.inf))
    bends_deg = np.diff(angles.values[during, :2], 2, axis=0)
    return min(float(np.sqrt(np.mean(bends_deg**2))) / 4, _MAX_SIGMA_DEG) if len(bends_deg) else 0.0
