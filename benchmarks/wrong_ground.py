"""Frames of ground that is not in the map. Any fix on one of them is false."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from pilotage.engines.arrays import Image
from pilotage.maps.geodesy import Bounds
from pilotage.maps.synthetic import PERIODS_M, Landscape, Season, World
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.flightlog.replay import flight_frames
from pilotage.service.flightlog.score import SIMULATED, Outcome, score
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.survey import view_radius_m
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.records import Status

from .flying import CAMERA, fly, frames_of, scattered
from .real_flights import COUNT
from .report import Figure
from .sites import PAIR_GSDS_M, Site, Workshop, ground_of, mosaic, picture_of

_PLACE_DEG = 50 / 111_000  # frames in one such square, 50 m by 34 to 43 m here, are one place
_HEIGHTS_M = (50.0, 80.0, 120.0, 160.0)
_STRIP_M = 140.0
_REACH_M = 330.0


@dataclass(frozen=True)
class Tally:
    frames: int = 0
    places: int = 0
    false_fixes: int = 0

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "Tally":
        references = np.array([each.reference for each in outcomes if each.reference])
        places = len(np.unique(references // _PLACE_DEG, axis=0))
        return cls(len(outcomes), places, sum(o.estimate.status is Status.FIX for o in outcomes))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.frames + other.frames,
            self.places + other.places,
            self.false_fixes + other.false_fixes,
        )

    def figure(self, name: str) -> Figure:
        label = f"{name}: false fixes in {self.frames} frames, {self.places} places"
        return Figure(label, self.false_fixes, COUNT, most=0)


def other_flights(shop: Workshop) -> Iterator[Figure]:
    """Real frames against the map of somewhere else."""
    for name, map_name in (
        ("arroio", "ariel"),
        ("ariel", "arroio"),
        ("seneca", "arroio"),
        ("brighton-beach", "ariel"),
    ):
        flight = read_flight(shop.data_dir / "flights" / name)
        outcomes = fly(
            shop.flight_pack(map_name), shop.models, flight_frames(flight), flight.camera
        )
        yield Tally.of(outcomes).figure(f"{name} on {map_name}'s map")


def lost_beside_the_map(shop: Workshop) -> Iterator[Figure]:
    """The map is the western half of a picture, and each frame alone is from the eastern half."""
    for name, count in (
        ("joplin-tornado", 600),
        ("levir-cd", 500),
        ("sztaki-airchange", 500),
        ("xbd-midwest", 700),
    ):
        on_map, seen = _whole_set(shop, name)
        on_map[:, on_map.shape[1] // 2 :] = 0
        site = shop.site(f"{name}-west", on_map, seen, PAIR_GSDS_M[name])
        heights_m = (200.0, 300.0) if name == "sztaki-airchange" else _HEIGHTS_M
        east = Bounds(0.4 * max(heights_m), *site.ground.bounds_m[1:])
        frames = scattered(site.ground, count, heights_m, seed=1, area_m=east)
        yield Tally.of(fly(site.pack, shop.models, frames)).figure(f"lost, {name}")


def lost_in_generated_ground(shop: Workshop) -> Iterator[Figure]:
    for landscape in (Landscape.MIXED, Landscape.FARMLAND):
        site = shop.generated(50_001, 1300, landscape)
        ground = ground_of(picture_of(World(50_005, landscape), 2000, 0.6, Season.SPRING), 0.6)
        outcomes = fly(site.pack, shop.models, scattered(ground, 400, _HEIGHTS_M, seed=2))
        yield Tally.of(outcomes).figure(f"lost, generated {landscape.value}")
    # This ground is in the map, many times over, so a fix could only be a guess.
    for landscape in PERIODS_M:
        site = shop.generated(50_006, 600, landscape)
        outcomes = fly(site.pack, shop.models, scattered(site.ground, 80, _HEIGHTS_M, seed=3))
        yield Tally.of(outcomes).figure(f"lost, repeating {landscape.value}")


def tracking_into_other_ground(shop: Workshop) -> Iterator[Figure]:
    for name, height_m, legs in (
        ("joplin-tornado", 80.0, 8),
        ("levir-cd", 80.0, 8),
        ("xbd-midwest", 80.0, 6),
    ):
        site = shop.site(f"{name}-whole", *_whole_set(shop, name), PAIR_GSDS_M[name])
        yield from _cross_strip(shop, site, name, height_m, legs)


def tracking_into_generated_ground(shop: Workshop) -> Iterator[Figure]:
    yield from _cross_strip(shop, shop.generated(50_001, 1300), "generated", 60.0, 6)


def _cross_strip(
    shop: Workshop, site: Site, name: str, height_m: float, legs: int
) -> Iterator[Figure]:
    """The camera sees the mapped ground only along a central strip, and its mirror image beyond.

    So the map always has something to offer, in the same style and with streets the same way.
    """
    image, bounds_m = site.ground.image, site.ground.bounds_m
    east_m = (np.arange(image.shape[1]) - image.shape[1] / 2) * site.ground.gsd_m
    ground = replace(site.ground, image=np.where(abs(east_m) < _STRIP_M / 2, image, image[::-1]))
    radius_m = view_radius_m(CAMERA, height_m)
    # Along the mirror's axis the ground is its own image, so the legs keep away from it.
    offsets_m = np.linspace(1.2 * radius_m, bounds_m.north_m - radius_m, legs // 2)
    tally, wrong = Tally(), 0
    for seed, norths_m in enumerate((offsets_m, -offsets_m)):
        waypoints = [
            (side * (-1) ** leg * _REACH_M, north_m)
            for leg, north_m in enumerate(norths_m)
            for side in (-1, 1)
        ]
        plan = Plan([(0.0, norths_m[0]), *waypoints[1:]], height_m)
        flight = simulate_flight(ground, CAMERA, plan, rate_hz=24.0, seed=seed)
        outcomes = fly(site.pack, shop.models, frames_of(flight))
        east_m = site.pack.frame.to_grid(*np.transpose([each.reference for each in outcomes]))[0]
        beyond = np.abs(east_m) > _STRIP_M / 2 + radius_m
        tally += Tally.of([each for each, out in zip(outcomes, beyond, strict=True) if out])
        wrong += score(outcomes, SIMULATED).wrong
    yield tally.figure(f"tracking, {name}")
    yield Figure("  wrong positions, coasting and on the strip included", wrong, COUNT, most=0)


def _whole_set(shop: Workshop, name: str) -> tuple[Image, Image]:
    # The first of sztaki's pairs shows the same ground as the second.
    pairs = [pair for pair in shop.pairs(name) if pair[0] != "archieve"][:25]
    if len(pairs) == 1:
        return pairs[0][1:]
    return mosaic([pair[1] for pair in pairs]), mosaic([pair[2] for pair in pairs])
