"""`pilotage map check`: where a pack will give fixes, and where a mission will fly blind."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...engines.errors import InputError
from .map_sources import parse_area
from .options import JsonOption, ModelsOption, progress_bars
from .values import number_option

if TYPE_CHECKING:
    from ..coverage.forecast import Coverage, Flight

_HEIGHT_M, _HFOV_DEG = 120.0, 80.0
_STRETCHES_LISTED = 20


def check(
    pack_path: Annotated[Path, typer.Argument(metavar="PACK", help="A map pack.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="For coverage.png and coverage.tif. By default, the pack's name and '-check'.",
        ),
    ] = None,
    height_m: Annotated[
        float | None,
        number_option(
            "--height-m", 1, 8000, f"Above the ground: the mission's own, or else {_HEIGHT_M:g}."
        ),
    ] = None,
    camera_path: Annotated[
        Path | None, typer.Option("--camera", metavar="FILE", help="A camera.json.")
    ] = None,
    hfov_deg: Annotated[
        float | None,
        number_option(
            "--hfov-deg",
            4,
            170,
            f"Or the field of view of a 16:9 camera: by default {_HFOV_DEG:g}.",
        ),
    ] = None,
    pitch_deg: Annotated[
        float, number_option("--pitch-deg", -85, 85, "From straight down toward the nose.")
    ] = 0,
    same_season: Annotated[
        bool,
        typer.Option(
            "--same-season", help="The ground will look much as in the map: leaves, crops, water."
        ),
    ] = False,
    mission: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .plan or .waypoints mission, or a drawn line."),
    ] = None,
    bbox: Annotated[
        str | None, typer.Option(metavar="WEST,SOUTH,EAST,NORTH", help="Check only this box.")
    ] = None,
    around: Annotated[
        str | None, typer.Option(metavar="LAT,LON,RADIUS_M", help="Check only around a point.")
    ] = None,
    samples: Annotated[
        int,
        typer.Option(
            min=16, max=1_000_000, help="The most places to try on the map, and on the mission."
        ),
    ] = 2000,
    as_json: JsonOption = False,
    models: ModelsOption = None,
) -> None:
    """Predict where a pack will give fixes. With a mission, find its longest blind stretch."""
    import numpy as np

    from ...maps.area_files import read_route
    from ...maps.pack import MapPack
    from ..coverage import files, forecast
    from ..coverage.rehearsal import Rehearsal
    from ..flightlog.camera_file import read_camera
    from ..localization.camera import Camera
    from ..weights import open_models

    if camera_path and hfov_deg:
        raise InputError("--camera and --hfov-deg both describe the camera. Leave one out.")
    camera = (
        read_camera(camera_path)
        if camera_path
        else Camera.from_hfov(640, 360, hfov_deg or _HFOV_DEG)
    )
    route = read_route(mission) if mission else None
    area = parse_area(bbox, around, None, None)
    folder = output or Path(f"{pack_path.stem}-check")
    with MapPack.open(pack_path) as pack, progress_bars() as progress:
        rehearsal = Rehearsal(pack, open_models(models), camera, pitch_deg, same_season)
        flight = forecast.fly(rehearsal, route, height_m, samples, progress) if route else None
        height_m = float(np.median(flight.heights_m)) if flight else height_m or _HEIGHT_M
        coverage = forecast.cover(rehearsal, height_m, samples, area, progress)
        summary = _summarise(coverage, flight, same_season)
        summary |= {
            "picture": str(folder / "coverage.png"),
            "geotiff": str(folder / "coverage.tif"),
        }
        folder.mkdir(parents=True, exist_ok=True)
        files.write_picture(Path(summary["picture"]), pack, coverage, flight)
        files.write_geotiff(Path(summary["geotiff"]), pack, coverage)
    print(json.dumps(summary, indent=2) if as_json else _as_text(summary))


def _summarise(coverage: "Coverage", flight: "Flight | None", same_season: bool) -> dict[str, Any]:
    from ..coverage.files import FORMAT_VERSION, LABELS

    return {
        "version": FORMAT_VERSION,
        "height_m": round(coverage.height_m, 1),
        "same_season": same_season,
        "cell_m": round(coverage.grid.gsd_m, 1),
        "sparse": coverage.sparse,
        "shares": {grade.name.lower(): round(coverage.share(grade), 4) for grade in LABELS},
        "mission": _summarise_flight(flight) if flight else None,
    }


def _summarise_flight(flight: "Flight") -> dict[str, Any]:
    import numpy as np

    from ..coverage.rehearsal import Grade

    def place(step: int) -> dict[str, float]:
        return dict(zip(("lat", "lon"), flight.points_deg[step].round(6).tolist(), strict=True))

    stretches = [
        {
            "length_m": round((after - first) * flight.step_m),
            "along_m": round(first * flight.step_m),
            "from": place(first),
            "to": place(after - 1),
            "cause": Grade(int(np.bincount(flight.grades[first:after]).argmax())).name.lower(),
        }
        for first, after in flight.blind_stretches()[:_STRETCHES_LISTED]
    ]
    return {
        "length_m": round(flight.length_m),
        "step_m": round(flight.step_m, 1),
        "sparse": flight.sparse,
        "lowest_m": round(float(flight.heights_m.min()), 1),
        "highest_m": round(float(flight.heights_m.max()), 1),
        "fix_share": round(float(flight.fixed.mean()), 4),
        "longest_blind_m": stretches[0]["length_m"] if stretches else 0,
        "blind_stretches": stretches,
    }


_CAUSES = {
    "no_map": "off the map",
    "too_plain": "too little detail in view",
    "repeating": "the ground repeats",
    "twinned": "lost, over ground that looks like other ground",
    "holds": "lost, and finding the place takes several views",
}
_SEASONS = {
    True: "that of the map",
    False: "any, which is cautious; add --same-season if the ground will look as in the map",
}
_SPARSE = "; ground between them is untried, so raise --samples to see it all"


def _as_text(summary: dict[str, Any]) -> str:
    shares, mission = summary["shares"], summary["mission"]
    checked = "from {height_m:.0f} m up, at places {cell_m:,.0f} m apart".format_map(summary)
    rows = {
        "checked": checked + _SPARSE * summary["sparse"],
        "season": _SEASONS[summary["same_season"]],
        "finds": f"{shares['finds']:.0%} of the map: fixes even when lost",
        "holds": f"{shares['holds'] + shares['twinned']:.0%}: fixes while tracking; "
        f"{shares['twinned']:.0%} looks like other ground",
        "no fix": f"{shares['too_plain']:.0%} with too little detail, {shares['repeating']:.0%} "
        "that repeats",
    }
    if mission:
        rows["mission"] = (
            "{length_m:,} m at {lowest_m:.0f} to {highest_m:.0f} m above the ground, fixes on "
            "{fix_share:.0%} of it, at places {step_m:,.0f} m apart".format_map(mission)
            + _SPARSE * mission["sparse"]
        )
        rows["blind"] = "nowhere"
        for longest in mission["blind_stretches"][:1]:
            rows["blind"] = (
                "{length_m:,} m at the longest, {along_m:,} m in, from {from[lat]:.5f}, "
                "{from[lon]:.5f}: ".format_map(longest)
                + _CAUSES[longest["cause"]]
            )
    rows["written"] = f"{summary['picture']}, {summary['geotiff']}"
    return "\n".join(f"{name:<10}{words}" for name, words in rows.items())
