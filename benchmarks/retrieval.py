"""Retrieval alone, before registration: every figure beside its target. Exits 1 if one is missed.

A frame's heading is corrected to that of Pilotage's own tracked run. Its height stays as logged.
"""

import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pilotage.engines.model_folder import DETECTORS
from pilotage.maps.pack import MapPack
from pilotage.service.flightlog.folder import Flight, read_flight
from pilotage.service.flightlog.score import REAL
from pilotage.service.localization.qatm import rank_areas
from pilotage.service.localization.retrieval import retrieve

from .command import parser_for, workshop_for
from .crowded_map import AREA_KM2, crowded_pack
from .proposals import FULL, GLOBAL, PLACES, Proposer
from .real_flights import replayed
from .report import Figure, show
from .sites import Workshop
from .tiles import against_dinov2

_FLIGHT = "arroio"
_QATM_AREAS = 8
_QATM_EVERY = 8

_corrected: dict[Path, Flight] = {}


def own_map(shop: Workshop) -> Iterator[Figure]:
    yield from _recalls(shop, shop.flight_pack(_FLIGHT), first=0.95)


def crowded(shop: Workshop) -> Iterator[Figure]:
    pack = crowded_pack(shop, _FLIGHT)
    area_km2 = pack.manifest.levels[0].area_km2
    yield Figure("crowded map: area", area_km2, "{:.1f} km2", least=AREA_KM2)
    yield from _recalls(shop, pack, among=0.9)


def qatm_memory(shop: Workshop) -> Iterator[Figure]:
    """All that NumPy and OpenCV hold for it over a flight, the map's cached blocks included."""
    flight = read_flight(shop.data_dir / "flights" / _FLIGHT)
    for pack in (shop.flight_pack(_FLIGHT), crowded_pack(shop, _FLIGHT)):
        proposer = Proposer(pack, shop.models)
        views = [proposer.view(r.observation(), flight.camera) for r in flight.rows[::_QATM_EVERY]]
        tracemalloc.start()
        for view in filter(None, views):
            rank_areas(retrieve(view, None, proposer.graph, _QATM_AREAS, None))
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        name = f"QATM on {pack.manifest.levels[0].area_km2:.1f} km2: peak memory"
        yield Figure(name, peak_mb, "{:.0f} MB", most=200)


def _recalls(
    shop: Workshop, pack: MapPack, first: float | None = None, among: float | None = None
) -> Iterator[Figure]:
    flight, proposer = corrected_flight(shop), Proposer(pack, shop.models)
    proposed = [proposer.positions_m(row.observation(), flight.camera) for row in flight.rows]
    true_m = np.array([pack.frame.to_grid(*row.reference) for row in flight.rows if row.reference])
    right = {
        kind: np.linalg.norm([each[kind] for each in proposed] - true_m[:, None], axis=2)
        <= REAL.radius_m
        for kind in (FULL, GLOBAL)
    }
    name = f"{_FLIGHT} in {len(pack.levels[0].index):,} windows, {shop.models.detector_name}"
    yield Figure(f"{name}: right place first", right[FULL][:, 0].mean(), least=first)
    yield Figure(f"  among the first {PLACES}", right[FULL].any(axis=1).mean(), least=among)
    yield Figure(f"  {GLOBAL}: first", right[GLOBAL][:, 0].mean())
    yield Figure(f"  {GLOBAL}: among the first {PLACES}", right[GLOBAL].any(axis=1).mean())


def corrected_flight(shop: Workshop) -> Flight:
    path = shop.data_dir / "flights" / _FLIGHT
    if path not in _corrected:
        flight = read_flight(path)
        tracked = [outcome.estimate for outcome in replayed(shop, _FLIGHT)]
        placed = np.flatnonzero([estimate.place is not None for estimate in tracked])
        rows = []
        for index, row in enumerate(flight.rows):
            assert row.attitude
            heading_deg = tracked[placed[np.abs(placed - index).argmin()]].heading_deg
            rows.append(replace(row, attitude=replace(row.attitude, yaw_deg=heading_deg)))
        _corrected[path] = replace(flight, rows=tuple(rows))
    return _corrected[path]


SECTIONS = {"own-map": own_map, "crowded": crowded, "dinov2": against_dinov2, "qatm": qatm_memory}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--detector", choices=DETECTORS, default=DETECTORS[0])
    options = parser.parse_args()
    shop = workshop_for(options)
    shop = replace(shop, models=shop.models.with_detector(options.detector))
    show(figure for name in options.only for figure in SECTIONS[name](shop))


if __name__ == "__main__":
    main()
