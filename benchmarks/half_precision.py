"""What FP16 does to the models and to the fixes on arroio, rounded after every node on the CPU."""

import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
from pilotage.engines.agreement import MAX_RMS_ERROR, Tensors, worst_difference
from pilotage.engines.backend import Loader, imposing
from pilotage.engines.half_precision import MAX_MAGNITUDE, peak_magnitudes, tensors_of_type, to_half
from pilotage.engines.half_simulation import simulate_half
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine
from pilotage.maps.geodesy import distance_m
from pilotage.service.engine_samples import Listener, every_detector, sample_inputs
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.flightlog.replay import flight_frames
from pilotage.service.flightlog.score import Outcome, score
from pilotage.service.localization.records import Status

from .command import parser_for, workshop_for
from .flying import fly
from .report import Figure
from .sites import Workshop

_COUNT = "{:.0f}"
_KEPT_INPUTS = 24  # of each model, for the figures on its values


def compare(shop: Workshop, every: int, scratch: Path) -> Iterator[Figure]:
    flight, pack = read_flight(shop.data_dir / "flights/arroio"), shop.flight_pack("arroio")
    halves, simulated = {}, {}
    for path, samples in sample_inputs(shop.models).items():
        if half := to_half(onnx.load(path), samples):
            halves[path], simulated[path] = half, scratch / path.name
            onnx.save(simulate_half(half), simulated[path])
    heard: dict[Path, deque[Tensors]] = defaultdict(partial(deque, maxlen=_KEPT_INPUTS * every))

    def rounding(path: Path, threads: int) -> OnnxRuntimeEngine:
        return OnnxRuntimeEngine(simulated.get(path, path), threads)

    def flown(loader: Loader, alone: bool) -> list[Outcome]:
        frames = flight_frames(replace(flight, rows=flight.rows[:: every if alone else 1]))
        with imposing(loader):
            return fly(pack, shop.models, frames, flight.camera, alone)

    for name, alone in (("each frame alone", True), ("tracking", False)):
        yield from _fixes(
            name, flown(partial(Listener, heard), alone), flown(rounding, alone), alone
        )
    for path, half in halves.items():
        inputs = list(heard[path])[::every]
        names = tensors_of_type(onnx.shape_inference.infer_shapes(half), onnx.TensorProto.FLOAT16)
        peak = max(peak_magnitudes(onnx.load(simulated[path]), names, inputs).values())
        yield Figure(f"  {path.name}: largest FP16 value", peak, _COUNT, most=MAX_MAGNITUDE)
        engines = rounding(path, 1), OnnxRuntimeEngine(path, 1)
        worst = worst_difference(*(list(map(engine.run, inputs)) for engine in engines))
        yield Figure("    RMS error of its worst output", worst.rms, "{:.2%}", most=MAX_RMS_ERROR)


def _fixes(name: str, whole: list[Outcome], half: list[Outcome], alone: bool) -> Iterator[Figure]:
    fixes = score(whole).fixes
    yield Figure(f"  {name}, {len(whole)} frames: fixes in FP32", fixes, _COUNT)
    yield Figure("    fixes in FP16", score(half).fixes, _COUNT, least=round(0.99 * fixes))
    yield Figure("    wrong in FP16", score(half).wrong, _COUNT, most=0)
    gaps_m = sorted(
        distance_m(a.place.lat_deg, a.place.lon_deg, b.place.lat_deg, b.place.lon_deg)
        for a, b in ((x.estimate, y.estimate) for x, y in zip(whole, half, strict=True))
        if a.place and b.place and a.status is b.status is Status.FIX
    )
    # Two tracks drift as far apart if FP32's descriptors are changed by a part in 100,000, so
    # only between single frames is the gap FP16's doing.
    most_m = 0.1 if alone else None
    yield Figure("    between the two, median", gaps_m[len(gaps_m) // 2], "{:.3f} m", most=most_m)
    yield Figure("    between the two, at worst", gaps_m[-1], "{:.3f} m")
    whole_m, half_m = (score(outcomes).median_error_m for outcomes in (whole, half))
    yield Figure("    median error in FP32", whole_m, "{:.2f} m")
    yield Figure("    median error in FP16", half_m, "{:.2f} m", most=1.05 * (whole_m or 0.0))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--every", type=int, default=12, help="of the frames located alone")
    options = parser.parse_args()
    shop, missed = workshop_for(options), False
    for models in every_detector(shop.models):
        print(models.detector_name)
        its_shop = replace(shop, work_dir=shop.work_dir / models.detector_name, models=models)
        with tempfile.TemporaryDirectory() as scratch:
            for figure in compare(its_shop, options.every, Path(scratch)):
                print(figure, flush=True)
                missed |= figure.missed
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
