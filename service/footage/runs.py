"""Sets a replay going on whatever it is given: a flight folder, photos or a video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engines.errors import InputError
from ..flightlog.camera_file import read_camera
from ..flightlog.files import printable
from ..flightlog.folder import CAMERA_NAME, FRAMES_NAME, find_camera, is_flight, read_flight
from ..flightlog.replay import flight_frames, replay
from ..flightlog.score import Outcome
from ..report.report import Explains
from .ahead import ahead
from .album import in_time_order, locate_album, read_album
from .film import Film
from .finder import Finder
from .follower import StatedTilt, UnstatedTilt
from .given import Given
from .mounting import Mounting
from .photos import find_photos
from .subtitled_film import subtitled_film
from .subtitles import read_subtitles
from .video import SUFFIXES, Video

DEFAULT_RATE_HZ = 5.0

_LOG_SUFFIXES = (".srt", ".tlog", ".bin")
_CUE_PERIOD_S = 0.09  # there is one for every frame, but its readings change ten times a second


@dataclass(frozen=True)
class VideoOptions:
    """None is not given."""

    log: Path | None = None
    offset_s: float | None = None
    mounting: Mounting | None = None
    rate_hz: float | None = None


@dataclass(frozen=True)
class Request:
    path: Path
    given: Given
    video: VideoOptions
    independent: bool
    gnss_until_s: float | None
    warn: Callable[[str], None]  # hears of each frame that cannot be used


@dataclass(frozen=True)
class Run:
    outcomes: Iterator[Outcome]  # each is located when it is asked for
    count: int  # a video's is only what its header says
    explainer: Explains
    facts: dict[str, str] = field(default_factory=dict)


def start_run(request: Request, finder: Finder) -> Run:
    path = request.path
    if not path.exists():
        raise InputError(
            f"There is no {path}. Name a flight folder, a folder of photos or a video."
        )
    if not path.is_dir():
        return _run_video(path, request, finder)
    if is_flight(path):
        return _run_flight(request, finder)
    if photos := find_photos([path]):
        return _run_photos(photos, request, finder)
    videos = [one for one in _files(path) if one.suffix.lower() in SUFFIXES]
    if len(videos) != 1:
        raise InputError(
            f"{path} is not a flight folder, and holds no photos. Name a folder with "
            f"{FRAMES_NAME}, {CAMERA_NAME} and the images, a folder of photos, or one video."
        )
    return _run_video(videos[0], request, finder)


def _run_flight(request: Request, finder: Finder) -> Run:
    if request.given != Given() or request.video != VideoOptions():
        raise InputError(
            f"{request.path} is a flight folder, so {FRAMES_NAME} and {CAMERA_NAME} describe its "
            "camera. Leave out the options that are for photos and videos."
        )
    flight = read_flight(request.path)
    frames = flight_frames(flight, request.gnss_until_s, request.warn)
    localizer = finder.new_localizer(flight.camera)
    outcomes = replay(localizer, ahead(frames), independent=request.independent)
    return Run(outcomes, len(flight.rows), localizer)


def _run_photos(paths: list[Path], request: Request, finder: Finder) -> Run:
    if request.video != VideoOptions() or request.gnss_until_s:
        raise InputError(
            f"{request.path} holds photos, which take no --log, --offset-s, --mount, --rate-hz or "
            "--gnss-until. Leave those out, or name a video."
        )
    entries = in_time_order(read_album(paths, request.given, request.path))
    notes = [note for entry in entries if entry.photo for note in entry.photo.notes]
    facts = {note.capitalize(): f"{notes.count(note)} photos" for note in dict.fromkeys(notes)}
    outcomes = locate_album(finder, entries, request.warn, follow=not request.independent)
    return Run(outcomes, len(entries), finder, facts)


def _run_video(path: Path, request: Request, finder: Finder) -> Run:
    film = _film(path, request, finder).at_height(request.given.height_m)
    if request.gnss_until_s and not len(film.track.positions):
        raise InputError("--gnss-until needs positions, and the log has none. Leave it out.")
    facts = film.facts
    follower: StatedTilt | UnstatedTilt
    if film.mount_sigma_deg is None:
        follower = UnstatedTilt(finder, film)
        facts = facts | {
            "Pitch": "not recorded, so searched for; give --pitch-deg if it was steady"
        }
    else:
        follower = StatedTilt(finder, film, film.mount_sigma_deg)
    period_s = 1 / (request.video.rate_hz or DEFAULT_RATE_HZ)
    frames = ahead(film.frames(period_s, request.gnss_until_s))
    outcomes = replay(follower, frames, independent=request.independent)
    return Run(outcomes, film.video.count(period_s), follower, facts)


def _film(path: Path, request: Request, finder: Finder) -> Film:
    if path.suffix.lower() in _LOG_SUFFIXES:
        raise InputError(f"{path} is a log. Name the video, and this file with --log.")
    if path.suffix.lower() in (".csv", ".jpg", ".jpeg", ".png"):
        raise InputError(f"{path} is a single file. Name its folder, or use `pilotage locate`.")
    video, given, options = Video.open(path), request.given, request.video
    log = options.log or _log_beside(path)
    facts = {"Log": printable(log.name) if log else "none"}
    if not (given.camera or given.hfov_deg) and (camera_path := find_camera(path.parent)):
        given, facts["Camera"] = replace(given, camera=read_camera(camera_path)), camera_path.name
    if log and log.suffix.lower() != ".srt":
        from .logged_film import logged_film  # MAVLink takes a while to import

        film = logged_film(video, log, given, options.mounting, options.offset_s)
    elif options.mounting:
        raise InputError("--mount goes with an autopilot's log. Name one with --log.")
    else:
        origin = finder.pack.frame.origin_lat_deg, finder.pack.frame.origin_lon_deg
        cues = read_subtitles(log, origin, _CUE_PERIOD_S) if log else []
        film = replace(subtitled_film(video, cues, given), offset_s=options.offset_s or 0.0)
    return replace(film, facts=facts | film.facts)


def _log_beside(video: Path) -> Path | None:
    beside = {path.name.lower(): path for path in _files(video.parent)}
    names = (video.with_suffix(suffix).name.lower() for suffix in _LOG_SUFFIXES)
    return next((beside[name] for name in names if name in beside), None)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".")]
