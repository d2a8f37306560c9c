"""How much proof wrong places reach, and how honest the covariance is.

It uses only imagery held back from training, and generated ground, so that the values of the
thresholds in `service/localization/integrity.py` do not come from the flights that judge them.
"""

from collections.abc import Iterator

import numpy as np
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.models.imagery import load_sets
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.score import SIMULATED, score
from pilotage.service.localization import integrity
from pilotage.service.localization.dynamics import Step
from pilotage.service.localization.filter import Filter
from pilotage.service.localization.frame import Frame
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.settings import LocalizerSettings
from pilotage.service.localization.tracking import follow

from .command import parser_for, workshop_for
from .flying import CAMERA, fly, scattered
from .simulated_flights import survey
from .sites import Site, Workshop, ground_of, mosaic, picture_of

_HEIGHTS_M = (50.0, 80.0, 120.0, 160.0)


def held_back_sites(shop: Workshop) -> Iterator[tuple[Site, Ground]]:
    """Each is a map, and ground of the same kind that is not in it."""
    sets = load_sets(shop.data_dir / "train", "held-back")
    for name in ("naip-california", "naip-farmland", "massgis-leafoff"):
        mapped, others, gsd_m = sets[name][::2], sets[name][1::2], sets[name][0].gsd_m
        on_map = mosaic([ground.map_bgr for ground in mapped])
        site = shop.site(name, on_map, mosaic([ground.camera_bgr for ground in mapped]), gsd_m)
        yield site, ground_of(mosaic([ground.camera_bgr for ground in others]), gsd_m)
    for landscape in (Landscape.MIXED, Landscape.FARMLAND):
        other = picture_of(World(20_501, landscape), 1500, 0.6, Season.SPRING)
        yield shop.generated(20_500, 1000, landscape), ground_of(other, 0.6)


def proofs_when_lost(shop: Workshop, site: Site, elsewhere: Ground, count: int) -> list[float]:
    localizer, proofs = Localizer(site.pack, CAMERA, shop.models), []
    for frame in scattered(elsewhere, count, _HEIGHTS_M, seed=1):
        localizer.track(frame.observation)
        if request := localizer.search_request():
            verdict = localizer.search(request).verdict
            leads = [verdict.proved] if verdict.proved else verdict.leads
            proofs.append(max((lead.proof for lead in leads), default=0.0))
    return proofs


def proofs_when_tracking(shop: Workshop, site: Site, elsewhere: Ground, count: int) -> list[float]:
    """A sure track is put somewhere on the map and shown other ground. Its gate is ignored."""
    rng, matcher, proofs = np.random.default_rng(0), shop.models.matcher(), []
    for frame in scattered(elsewhere, count, (30.0, *_HEIGHTS_M), seed=2):
        seen = frame.observation
        assert seen.image is not None and seen.attitude is not None
        track = Filter(LocalizerSettings(), has_terrain=False)
        track.advance(Step(0.0, seen.attitude, seen.height, None))
        track.covariance *= 0.02
        track.put_at(rng.uniform(-0.7, 0.7, 2) * site.ground.bounds_m[2:], 1.0)
        match, _ = follow(
            track, Frame(seen.image, CAMERA, seen.attitude), site.pack, matcher, weigh=True
        )
        counts = match is not None and not integrity.is_repeating(match.registration)
        proofs.append(match.fresh_proof if match and counts else 0.0)
    return proofs


def _spread(proofs: list[float], threshold: float) -> str:
    usual, rare, most = np.percentile(proofs, (90, 99, 100))
    passed = sum(proof >= threshold for proof in proofs)
    reached = f"{passed} of {len(proofs)} reach {threshold:.0f}"
    return f"p90 {usual:.0f}, p99 {rare:.0f}, most {most:.0f}; {reached}"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--frames", type=int, default=300, help="for each site and test")
    options = parser.parse_args()
    shop, count = workshop_for(options), options.frames
    for site, elsewhere in held_back_sites(shop):
        print(site.name)
        lost = proofs_when_lost(shop, site, elsewhere, count)
        print("  wrong places, lost:    ", _spread(lost, integrity.DECISIVE_PROOF))
        tracking = proofs_when_tracking(shop, site, elsewhere, count)
        print("  wrong places, tracking:", _spread(tracking, integrity.TRACKING_PROOF))
        alone = score(
            fly(site.pack, shop.models, scattered(site.ground, count // 8, _HEIGHTS_M, 3))
        )
        print(f"  right places, lost:     {alone.right_fix_share:.0%} proved, {alone.wrong} wrong")
        flights = [survey(shop, site, 120, 500, seed) for seed in range(3)]
        flown = score([outcome for flight in flights for outcome in flight], SIMULATED)
        print(
            f"  flights:                {flown.right_fix_share:.0%} fixes, RMS "
            f"{flown.rms_error_m:.2f} m, {flown.inside_95_share:.0%} inside the 95 % ellipse",
            flush=True,
        )


if __name__ == "__main__":
    main()
