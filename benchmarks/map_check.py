"""What `map check` predicts, against simulated flights over ground of another date.

The prediction's constants come from training imagery (--calibrate). None of it is flown over here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np
from pilotage.engines.matcher import PATCH_CELLS
from pilotage.maps.area_mission import Route
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.models.imagery import read_offsets_px, read_pair
from pilotage.service.coverage import forecast
from pilotage.service.coverage.rehearsal import Grade, Rehearsal, kept_share, shapes_in
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.survey import survey_pattern
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.records import Status

from .command import parser_for, workshop_for
from .flying import CAMERA, fly, frames_of, scattered
from .report import Figure
from .sites import PAIR_GSDS_M, Site, Workshop, picture_of

_SPEED_M_S, _RATE_HZ = 12.0, 1.0
_LENGTH_M = 500.0
_LOST_FRAMES = 6  # of each site at each height
_SURPRISE_M = 100.0
_SEASONS = {"any season": False, "same season": True}
_CONTRASTS = (0, 2, 3, 4, 6, 8, 12, 16, 24, 100)
_SLIDE_CELLS = 4


@dataclass
class Tally:
    """Each row holds what happened, then what was predicted under each of `_SEASONS`."""

    tracked: list[Sequence[bool]] = field(default_factory=list)  # whether a frame got a fix
    lost: list[Sequence[bool]] = field(default_factory=list)
    blind_m: list[Sequence[float]] = field(default_factory=list)  # a flight's longest stretch

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.tracked + other.tracked, self.lost + other.lost, self.blind_m + other.blind_m
        )

    def figures(self, name: str) -> Iterator[Figure]:
        for mode, rows in (("in flight", self.tracked), ("lost", self.lost)):
            fixed, *promises = np.array(rows).T
            yield Figure(f"{name}, {mode}: fixes in {len(rows)} frames", fixed.mean())
            for season, promised in zip(_SEASONS, promises, strict=True):
                broken = 1 - fixed[promised].mean() if promised.any() else None
                yield Figure(f"  {season}: no fix in the {promised.sum()} promised one", broken)
        flown_m, *predictions_m = np.array(self.blind_m).T
        for season, predicted_m in zip(_SEASONS, predictions_m, strict=True):
            words = (
                f"  {season}: of {len(flown_m)} flights, blind {_SURPRISE_M:.0f} m longer than said"
            )
            yield Figure(words, (flown_m > predicted_m + _SURPRISE_M).sum(), "{:.0f}")


def compare(shop: Workshop, site: Site, height_m: float, seed: int) -> Tally:
    pack, ground = site.pack, site.ground
    rehearsals = [Rehearsal(pack, shop.models, CAMERA, 0.0, same) for same in _SEASONS.values()]
    plan = Plan(survey_pattern(ground.bounds_m, CAMERA, height_m, _LENGTH_M), height_m, _SPEED_M_S)
    flight = simulate_flight(ground, CAMERA, plan, rate_hz=_RATE_HZ, seed=seed)
    outcomes = fly(pack, shop.models, frames_of(flight))
    route = Route.through(track_deg := np.array([outcome.reference for outcome in outcomes]))
    along_m = np.concatenate([[0], np.hypot(*np.diff(pack.frame.to_grid(*track_deg.T))).cumsum()])
    columns = [np.array([outcome.estimate.status is Status.FIX for outcome in outcomes])]
    for rehearsal in rehearsals:
        predicted = forecast.fly(rehearsal, route, height_m, 2000)
        columns.append(predicted.fixed.take((along_m // predicted.step_m).astype(int), mode="clip"))
    longest_m = [
        max(map(len, np.split(fixed, np.flatnonzero(fixed)))) * _SPEED_M_S / _RATE_HZ
        for fixed in columns
    ]
    tally = Tally(np.transpose(columns).tolist(), [], [longest_m])

    frames = list(scattered(ground, _LOST_FRAMES, [height_m], seed))
    for frame, outcome in zip(
        frames, fly(pack, shop.models, frames, independent=True), strict=True
    ):
        assert outcome.reference and frame.observation.attitude
        place_m = np.array(pack.frame.to_grid(*outcome.reference))
        yaw_deg = frame.observation.attitude.yaw_deg or 0.0
        promises = [each.grade(place_m, height_m, yaw_deg) is Grade.FINDS for each in rehearsals]
        tally.lost.append([outcome.estimate.status is Status.FIX, *promises])
    return tally


def validation(shop: Workshop, names: list[str]) -> Iterator[Figure]:
    real = Tally()
    for name, heights_m, every in (
        ("levir-cd", (60, 120), 1),
        ("xbd-midwest", (120,), 7),
        ("joplin-tornado", (120,), 1),
        ("sztaki-airchange", (300,), 3),
        ("generated", (120,), 1),
    ):
        if name not in (names or [name]):
            continue
        tally = Tally()
        for seed, site in enumerate(_sites(shop, name, every)):
            with site.pack:
                tally = sum((compare(shop, site, h, seed) for h in heights_m), tally)
        yield from tally.figures(name)
        real += tally if name in PAIR_GSDS_M else Tally()
    if real.lost:
        yield from real.figures("all real pairs")


def _sites(shop: Workshop, name: str, every: int) -> Iterator[Site]:
    if name in PAIR_GSDS_M:
        for stem, on_map, seen in list(shop.pairs(name))[::every]:
            yield shop.site(f"{name}-{stem}", on_map, seen, PAIR_GSDS_M[name])
        return
    for landscape in (each for each in Landscape if each is not Landscape.WATER):
        world = World(50_005, landscape)
        on_map, seen = (picture_of(world, 600, 0.6, s) for s in (Season.SUMMER, Season.WINTER))
        yield shop.site(f"{landscape.value}-summer", np.maximum(on_map, 1), seen, 0.6)


def calibration(shop: Workshop) -> Iterator[Figure]:
    """How much of its lead over the places 10 m away a patch keeps on another date."""

    def by_patch(cells: np.ndarray) -> np.ndarray:
        return cells.reshape(10, PATCH_CELLS, 10, PATCH_CELLS).mean(axis=(1, 3)).ravel()

    folder, matcher = shop.data_dir / "train" / "naip-california", shop.models.matcher(1)
    offsets_px, valid = read_offsets_px(folder), np.ones((240, 240), bool)
    contrasts, shares = [], []
    for path in sorted((folder / "a").iterdir())[::2]:
        dates = [bgr[:240, :240] for bgr in read_pair(path, offsets_px.get(path.stem, (0.0, 0.0)))]
        first, second = (
            matcher.describe(cv2.cvtColor(d, cv2.COLOR_BGR2GRAY), valid) for d in dates
        )
        slid = [np.roll(first, s * _SLIDE_CELLS, axis) for s in (-1, 1) for axis in (0, 1)]
        own, other = (by_patch(((first - np.mean(slid, 0)) * d).sum(2)) for d in (first, second))
        shares.append(other / own.clip(min=0.1))
        contrasts.append(np.sqrt(by_patch(shapes_in(dates[0], valid) ** 2)))
    contrast, share = np.concatenate(contrasts), np.concatenate(shares)
    for low, high in pairwise(_CONTRASTS):
        chosen = (contrast >= low) & (contrast < high)
        taken = float(np.median(kept_share(contrast[chosen])))
        words = (
            f"contrast {low} to {high}, taken to keep {taken:.0%}: 9 in 10 of {chosen.sum()} keep"
        )
        yield Figure(words, float(np.percentile(share[chosen], 10)))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("sets", nargs="*", help="default: all")
    parser.add_argument("--calibrate", action="store_true")
    options = parser.parse_args()
    shop = workshop_for(options)
    for figure in calibration(shop) if options.calibrate else validation(shop, options.sets):
        print(figure, flush=True)


if __name__ == "__main__":
    main()
