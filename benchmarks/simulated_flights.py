"""Flights rendered over ground that differs from the map, with sensors that lie."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pilotage.engines.arrays import Image
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.service.flightlog.score import SIMULATED, Outcome, score
from pilotage.service.flightlog.sensors import SensorErrors
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.survey import survey_pattern
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.records import Datum, Status
from pilotage.service.localization.settings import LocalizerSettings

from .flying import CAMERA, fly, frames_of
from .real_flights import COUNT, METRES
from .report import Figure
from .sites import PAIR_GSDS_M, Hills, Site, Workshop, ground_of, picture_of

_RATE_HZ = 2.0
_SPEED_M_S = 12.0
_GAP_S = 30.0


def _errors(seed: int, datum: Datum = Datum.GROUND) -> SensorErrors:
    """A compass 10 degrees and a height 15 % off, either way; roll and pitch wander 0.2 degrees."""
    return SensorErrors(
        compass_bias_deg=(-10, 10)[seed % 2],
        height_scale=(1.15, 0.85)[seed // 2 % 2],
        mount_roll_deg=0.0,
        mount_pitch_deg=0.0,
        datum=datum,
    )


def survey(
    shop: Workshop,
    site: Site,
    height_m: float,
    length_m: float,
    seed: int,
    mount_sigma_deg: float = 0.0,
) -> list[Outcome]:
    roll_deg, pitch_deg = np.random.default_rng(seed).normal(0, mount_sigma_deg, 2)
    waypoints = survey_pattern(site.ground.bounds_m, CAMERA, height_m, length_m)
    flight = simulate_flight(
        site.ground,
        CAMERA,
        Plan(waypoints, height_m, _SPEED_M_S),
        rate_hz=_RATE_HZ,
        errors=replace(_errors(seed), mount_roll_deg=roll_deg, mount_pitch_deg=pitch_deg),
        seed=seed,
    )
    return fly(site.pack, shop.models, frames_of(flight))


def cross_date(shop: Workshop) -> Iterator[Figure]:
    for name, height_m, length_m, flights, most_m in (
        ("levir-cd", 120, 900, 1, 1.5),
        ("joplin-tornado", 120, 1500, 4, 1.5),
        ("sztaki-airchange", 300, 900, 1, 3.0),
    ):
        outcomes: list[Outcome] = []
        for index, (stem, on_map, seen) in enumerate(shop.pairs(name)):
            site = shop.site(f"{name}-{stem}", on_map, seen, PAIR_GSDS_M[name])
            for flight in range(flights):
                outcomes += survey(
                    shop, site, height_m, length_m * (1 + flight / 4), index + flight
                )
        result = score(outcomes, SIMULATED)
        yield Figure(f"{name} at {height_m} m: fixes", result.fixes / result.frames, least=0.8)
        yield Figure("  RMS error", result.rms_error_m, METRES, most=most_m)
        yield Figure("  inside the 95 % ellipse", result.inside_95_share, least=0.9, most=0.99)
        yield Figure(f"  wrong, of {result.frames}", result.wrong, COUNT, most=0)


def tilted_mounts(shop: Workshop) -> Iterator[Figure]:
    """Sigma allows for a mount that is out by a degree. Here it is, differently on each flight."""
    sigma_deg, outcomes = LocalizerSettings().mount_sigma_deg, []
    sites = [
        shop.site(f"{name}-{stem}", on_map, seen, PAIR_GSDS_M[name])
        for name in ("levir-cd", "joplin-tornado")
        for stem, on_map, seen in shop.pairs(name)
    ]
    for seed, site in enumerate(sites * 3):
        outcomes += survey(shop, site, 120, 600, seed, sigma_deg)
    result = score(outcomes, SIMULATED)
    yield Figure("levir-cd and joplin-tornado, mounts out: fixes", result.fixes / result.frames)
    yield Figure("  RMS error", result.rms_error_m, METRES)
    yield Figure("  inside the 95 % ellipse", result.inside_95_share, least=0.9, most=0.99)
    yield Figure(f"  wrong, of {result.frames}", result.wrong, COUNT, most=0)


def relief(shop: Workshop) -> Iterator[Figure]:
    outcomes: list[Outcome] = []
    for seed in (50_001, 50_002):
        site = shop.generated(seed, 1300)
        axis_m = np.linspace(-500, 500, 50)
        unit = World(seed, relief_m=1.0).elevation_m(axis_m, axis_m[:, None])
        hills = Hills(World(seed, relief_m=100.0 / np.ptp(unit)))
        waypoints = [(-500.0, -500.0), (500.0, -200.0), (-500.0, 200.0), (500.0, 500.0)]
        clearance_m = 70 + hills.heights_m(axis_m, axis_m[:, None]).max()
        height_m = clearance_m - float(hills.world.elevation_m(*waypoints[0]))
        flight = simulate_flight(
            site.ground,
            CAMERA,
            Plan(waypoints, height_m, _SPEED_M_S),
            rate_hz=1.0,
            terrain=hills,
            errors=_errors(seed, Datum.TAKEOFF),
            seed=seed,
        )
        outcomes += fly(site.pack, shop.models, frames_of(flight))
    result = score(outcomes, SIMULATED)
    yield Figure(
        "100 m of relief, no elevation model: fixes", result.fixes / result.frames, least=0.8
    )
    yield Figure("  RMS error", result.rms_error_m, METRES)
    yield Figure("  inside the 95 % ellipse", result.inside_95_share)
    yield Figure(f"  wrong, of {result.frames}", result.wrong, COUNT, most=0)


def gaps(shop: Workshop) -> Iterator[Figure]:
    """Straight across a band that the camera sees as other ground, or as water."""
    site = shop.generated(50_001, 1300)
    footprint_m = 2 * 120 * math.tan(math.radians(40)) * CAMERA.height_px / CAMERA.width_px
    half_m = (_GAP_S * _SPEED_M_S + footprint_m) / 2
    for name, landscape in (("changed", Landscape.FOREST), ("featureless", Landscape.WATER)):
        other = ground_of(picture_of(World(50_003, landscape), 1300, 0.6, Season.AUTUMN), 0.6)
        ground = replace(
            site.ground, image=_with_band(site.ground.image, other.image, half_m / 0.6)
        )
        drifts, waits_s, wrong = [], [], 0
        for seed, north_m in enumerate((-400.0, -130.0, 130.0, 400.0)):
            plan = Plan([(-580.0, north_m), (480.0, north_m)], 120, _SPEED_M_S)
            flight = simulate_flight(
                ground, CAMERA, plan, rate_hz=4, errors=_errors(seed), seed=seed
            )
            outcomes = fly(site.pack, shop.models, frames_of(flight))
            east_m = site.pack.frame.to_grid(*np.transpose([each.reference for each in outcomes]))[
                0
            ]
            fixed = np.array([outcome.estimate.status is Status.FIX for outcome in outcomes])
            # The clock starts once half of the view is mapped ground again.
            back = np.flatnonzero(fixed & (east_m > 0))
            waits_s.append(max(east_m[back[0]] - half_m, 0) / _SPEED_M_S if len(back) else math.inf)
            wrong += score(outcomes, SIMULATED).wrong
            if len(back) and landscape is Landscape.FOREST:
                left, last = np.flatnonzero(fixed & (east_m < 0))[-1], back[0] - 1
                start, end = outcomes[left].error_en_m, outcomes[last].error_en_m
                moved_m = math.dist(start, end) if start and end else math.inf
                drifts.append(moved_m / (east_m[last] - east_m[left]))
        yield Figure(
            f"30 s of {name} ground: longest wait for a fix", max(waits_s), "{:.1f} s", most=1
        )
        if drifts:
            yield Figure("  worst drift, of the distance", max(drifts), most=0.02)
        yield Figure("  wrong", wrong, COUNT, most=0)


def _with_band(image: Image, other: Image, half_px: float) -> Image:
    band = np.abs(np.arange(image.shape[1]) - image.shape[1] / 2) < half_px
    return np.where(band, other, image)
