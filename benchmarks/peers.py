"""SIFT, and XFeat + LighterGlue, beside Pilotage on the same frames.

The comparison favours the peers. On flights they get the frame already levelled, by the heading
and height of Pilotage's own tracked run, and only the map within 50 m of the true footprint, read
from the original raster. Their time leaves out levelling and describing the map. Their settings
(resolution, match confidence, kind of fit, its tolerance, fewest inliers) are the best of a grid,
chosen on the very frames that are scored. So small a map also lets chance fits count as found.

Pilotage gets each frame alone, with the whole map, no prior and its default settings: once as
logged, and once with the peers' heading and height. On the thermal patches it is its matcher
alone, which never refuses, so every miss there counts as wrong.
"""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from pilotage.engines.arrays import Floats, Image
from pilotage.maps.imagery import Imagery, open_imagery
from pilotage.service.flightlog.folder import Row, read_flight
from pilotage.service.flightlog.score import REAL, Outcome
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.frame import Canvas, Frame
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.pose import (
    HEADING,
    LOG_HEIGHT,
    POSE_SIZE,
    POSITION,
    ground_points,
)
from pilotage.service.localization.records import Datum, Estimate, Height

from . import keypoints, patches
from .keypoints import FEWEST_MATCHES, Fit, Matches, Peer, Picture, Sift, XFeatLighterGlue
from .real_flights import COUNT, replayed
from .report import Figure
from .sites import Workshop

_MARGIN_M = 50.0
_TOLERANCES_PX = (3.0, 6.0, 12.0)
_MOST_SCALE_ERROR = 1.6
_MOST_TURN_RAD = math.radians(25)
_THERMAL = "thermal-twmm"
_THERMAL_ZOOMS = (1.0, 2.0)


@dataclass(frozen=True)
class Trial:
    """Both pictures lie where they truly are, so the right fit moves nothing."""

    seen: Picture
    on_map: Picture
    point_px: Floats  # what is to be located: the aircraft, or a patch's centre
    radius_px: float


@dataclass(frozen=True)
class Answer:
    right: bool | None  # None is a refusal
    cpu_s: float
    inliers: int = 0


def peers(shop: Workshop) -> Iterator[Figure]:
    rivals: list[Peer] = [Sift()]
    try:
        rivals.append(XFeatLighterGlue())
    except ModuleNotFoundError as error:
        yield Figure(f"{XFeatLighterGlue.name} skipped: {error.name} is not installed", None)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # waiting threads spin, and that would count as CPU time
    try:
        yield from _on_flight(shop, rivals, "arroio", every=8, above_m=0, gsds_m=(0.35, 0.6))
        yield from _on_flight(shop, rivals, "ariel", every=10, above_m=40, gsds_m=(0.75, 1.25))
        yield from _on_thermal(shop, rivals)
    finally:
        cv2.setNumThreads(threads)


def _on_flight(
    shop: Workshop,
    rivals: Sequence[Peer],
    name: str,
    every: int,
    above_m: float,
    gsds_m: Sequence[float],
) -> Iterator[Figure]:
    flight = read_flight(shop.data_dir / "flights" / name)
    tracked = [outcome.estimate for outcome in replayed(shop, name)]
    placed = np.flatnonzero([estimate.place is not None for estimate in tracked])
    high = [i for i, row in enumerate(flight.rows) if row.height and row.height.metres > above_m]
    logged = [flight.rows[index] for index in high[::every]]
    guides = [tracked[placed[np.abs(placed - index).argmin()]] for index in high[::every]]
    corrected = list(map(guided, logged, guides))

    localizer = Localizer(shop.flight_pack(name), flight.camera, shop.models)
    yield Figure(f"{name}: frames compared", len(logged), COUNT)
    for label, rows in (("as logged", logged), ("with the peers' heading and height", corrected)):
        yield from _figures(f"Pilotage, {label}", [_alone(localizer, row) for row in rows])

    imagery = open_imagery([flight.path / "map.tif"])
    trials = {
        f"{gsd_m} m/px": [levelled(row, flight.camera, imagery, gsd_m) for row in corrected]
        for gsd_m in gsds_m
    }
    for peer in rivals:
        yield from _at_its_best(peer, trials, (keypoints.similarity, keypoints.homography))


def guided(row: Row, guide: Estimate) -> Row:
    assert row.attitude and guide.above_ground_m
    attitude = replace(row.attitude, yaw_deg=guide.heading_deg)
    return replace(row, attitude=attitude, height=Height(guide.above_ground_m, Datum.GROUND))


def _alone(localizer: Localizer, row: Row) -> Answer:
    observation = row.observation()
    localizer.reset()
    start_s = time.process_time()
    estimate = localizer.process(observation)
    cpu_s = time.process_time() - start_s
    return Answer(REAL.verdict(Outcome(row.file, estimate, row.reference)), cpu_s)


def levelled(row: Row, camera: Camera, imagery: Imagery, gsd_m: float) -> Trial:
    image = row.observation().image
    assert image is not None and row.reference and row.height
    assert row.attitude and row.attitude.yaw_deg is not None
    pose = np.zeros(POSE_SIZE)
    pose[POSITION] = position_m = imagery.frame.to_grid(*row.reference)
    pose[HEADING] = math.radians(row.attitude.yaw_deg - imagery.frame.convergence_deg(*position_m))
    pose[LOG_HEIGHT] = math.log(row.height.metres)
    frame = Frame(image, camera, row.attitude)
    footprint = frame.footprint(pose)
    assert footprint is not None

    outline_m = ground_points(pose, row.attitude, camera.sample_rays)
    reach_m = np.abs(outline_m - footprint.centre_m).max() + _MARGIN_M
    canvas = Canvas(footprint.centre_m, gsd_m, 8 * math.ceil(2 * reach_m / gsd_m / 8))
    grey, valid = frame.warp(pose, canvas, footprint.gsd_m)
    west_m, north_m = canvas.to_ground(np.full(2, -0.5))
    bgr, mapped = imagery.read(west_m, north_m, canvas.size_px, canvas.size_px, gsd_m)
    away_px = cv2.distanceTransform((~valid).astype(np.uint8), cv2.DIST_L2, 5)
    near = mapped & (away_px <= _MARGIN_M / gsd_m)
    return Trial(
        Picture.cropped(grey, valid),
        Picture.cropped(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), near),
        (pose[POSITION] - canvas.to_ground(np.zeros(2))) / (gsd_m, -gsd_m),
        REAL.radius_m / gsd_m,
    )


def _on_thermal(shop: Workshop, rivals: Sequence[Peer]) -> Iterator[Figure]:
    matchers, answers, trials = patches.matchers(shop), [], defaultdict(list)
    for _, on_map, cut in patches.trials(shop, _THERMAL):
        find = patches.dense_finder(*matchers, on_map)
        for patch, corner_px in cut:
            start_s = time.process_time()
            at_px = find(patch)
            right = at_px is not None and math.dist(at_px, corner_px) <= patches.FOUND_WITHIN_PX
            answers.append(Answer(right, time.process_time() - start_s))
        for zoom in _THERMAL_ZOOMS:
            whole = _zoomed(on_map, np.zeros(2), zoom)
            for patch, corner_px in cut:
                centre_px = (corner_px + patches.PATCH_PX / 2) * zoom
                seen, radius_px = _zoomed(patch, corner_px, zoom), patches.FOUND_WITHIN_PX * zoom
                trials[f"zoom {zoom:g}"].append(Trial(seen, whole, centre_px, radius_px))
    yield Figure("thermal: patches compared", len(answers), COUNT)
    yield from _figures("Pilotage's matcher", answers)
    for peer in rivals:
        # The matcher relies on scale and rotation being exact here, and so may the peers.
        yield from _at_its_best(peer, trials, (keypoints.shift, keypoints.similarity))


def _zoomed(grey: Image, corner_px: Floats, zoom: float) -> Picture:
    grey = cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    return Picture(grey, np.ones(grey.shape, bool), corner_px * zoom)


def _at_its_best(
    peer: Peer, trials: dict[str, list[Trial]], fits: Sequence[Fit]
) -> Iterator[Figure]:
    """The setting that finds most, and the one that finds most with nothing wrong."""
    answers = defaultdict(list)
    for resolution, each in trials.items():
        for trial, matches, matching_s in _matched(peer, each):
            for least, fit, tolerance_px in product(peer.least_confidences, fits, _TOLERANCES_PX):
                start_s = time.process_time()
                right, inliers = judged(trial, matches, least, fit, tolerance_px)
                cpu_s = matching_s + time.process_time() - start_s
                setting = f"{resolution}, confidence {least:g}, {fit.__name__} {tolerance_px:g} px"
                answers[setting].append(Answer(right, cpu_s, inliers))
    gated = {
        (setting, fewest): [a if a.inliers >= fewest else replace(a, right=None) for a in each]
        for setting, each in answers.items()
        # Raising the bar pays only where it shuts out one more wrong answer.
        for fewest in sorted({1, *(a.inliers + 1 for a in each if a.right is False)})
    }
    setting, fewest = best = max(gated, key=lambda key: _merit(gated[key]))
    yield from _figures(peer.name, gated[best])
    yield Figure(f"    {setting}: fewest inliers", fewest, COUNT)
    safe = [_count(each, True) / len(each) for each in gated.values() if not _count(each, False)]
    yield Figure("    found, at the best setting with none wrong", max(safe, default=0.0))


def _matched(peer: Peer, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Matches, float]]:
    describe_map = lru_cache(1)(peer.describe)
    for trial in trials:
        on_map = describe_map(trial.on_map)
        start_s = time.process_time()
        seen = peer.describe(trial.seen)
        matches = Matches(np.empty((0, 2)), np.empty((0, 2)), np.empty(0))
        if min(len(seen.points_px), len(on_map.points_px)) >= FEWEST_MATCHES:
            matches = peer.match(seen, on_map)
        yield trial, matches, time.process_time() - start_s


def judged(
    trial: Trial, matches: Matches, least_confidence: float, fit: Fit, tolerance_px: float
) -> tuple[bool | None, int]:
    kept = matches.confidences >= least_confidence
    if kept.sum() < FEWEST_MATCHES:
        return None, 0
    seen_px = matches.seen_px[kept] + trial.seen.corner_px
    fitted = fit(seen_px, matches.map_px[kept] + trial.on_map.corner_px, tolerance_px)
    if fitted is None:
        return None, 0
    transform, inliers = fitted
    middle_px = seen_px.mean(axis=0)
    probes_px = np.array([[trial.point_px, middle_px, np.add(middle_px, (1, 0))]])
    landed_px, start_px, end_px = cv2.perspectiveTransform(probes_px, transform)[0]
    # A levelled frame is near its true scale and heading, so a fit that says otherwise is refused.
    x, y = end_px - start_px
    scaled = 1 / _MOST_SCALE_ERROR <= math.hypot(x, y) <= _MOST_SCALE_ERROR
    if not (scaled and abs(math.atan2(y, x)) <= _MOST_TURN_RAD):
        return None, 0
    return math.dist(landed_px, trial.point_px) <= trial.radius_px, inliers


def _count(answers: Sequence[Answer], right: bool) -> int:
    return sum(answer.right is right for answer in answers)


def _median_ms(answers: Sequence[Answer]) -> float:
    return 1e3 * statistics.median(answer.cpu_s for answer in answers)


def _merit(answers: Sequence[Answer]) -> tuple[int, int, float]:
    return _count(answers, True), -_count(answers, False), -_median_ms(answers)


def _figures(method: str, answers: Sequence[Answer]) -> Iterator[Figure]:
    yield Figure(f"  {method}: found", _count(answers, True) / len(answers))
    yield Figure("    wrong", _count(answers, False), COUNT)
    yield Figure("    median CPU time", _median_ms(answers), "{:.0f} ms")
