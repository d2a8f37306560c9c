"""`pilotage map`: build, inspect and upgrade map packs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...engines.errors import InputError
from . import map_sources as sources
from .map_check import check
from .options import JsonOption, ModelsOption, progress_bars

if TYPE_CHECKING:
    from ...engines.model_folder import ModelFolder

app = typer.Typer(no_args_is_help=True, help="Build, inspect, check and upgrade map packs.")

PackArgument = Annotated[Path, typer.Argument(metavar="PACK", help="A map pack.")]
DetectorOption = Annotated[
    str | None,
    typer.Option(
        metavar="yolov8|faster-rcnn",
        help="The landmark detector. By default yolov8, and in an upgrade the pack's own.",
    ),
]
ThreadsOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=1024, help="By default, one a core.")
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://HOST:8786."),
]


@app.command()
def build(
    imagery: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="IMAGERY...", help="Georeferenced images, such as GeoTIFFs, or folders of them."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PACK", help="The file to write.")
    ] = None,
    dem: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="RASTER", help="An elevation model, or a folder of them. May be repeated."
        ),
    ] = None,
    height_m: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            help="The lowest planned height above ground. Imagery too coarse for it is refused.",
        ),
    ] = None,
    accuracy_m: Annotated[
        float,
        typer.Option(metavar="M", help="The imagery's georeferencing error, one sigma per axis."),
    ] = 3.0,
    bbox: sources.BboxOption = None,
    around: sources.AroundOption = None,
    area: sources.AreaOption = None,
    margin_m: sources.MarginOption = None,
    tiles: sources.TilesOption = None,
    layer: sources.LayerOption = None,
    zoom: sources.ZoomOption = None,
    dem_tiles: sources.DemTilesOption = None,
    attribution: sources.AttributionOption = None,
    tile_cache: sources.TileCacheOption = None,
    connections: sources.ConnectionsOption = sources.CONNECTIONS,
    max_tiles: sources.MaxTilesOption = sources.MAX_TILES,
    estimate: sources.EstimateOption = False,
    detector: DetectorOption = None,
    models: ModelsOption = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Turn imagery into a map pack. Run it again to resume an interrupted build."""
    from ...maps.build import build_pack
    from ...maps.draft import require_replaceable
    from ...maps.fitness import require_in_range
    from ..weights import open_models

    # Before any tile is fetched, so that a slip of the keys costs no download.
    if output:
        require_replaceable(output)
    elif not estimate:
        raise InputError("The pack has no name. Add one, as in `-o site.pack`.")
    require_in_range(accuracy_m, height_m)
    folder = open_models(models, detector)
    with progress_bars() as progress:
        found = sources.gather_sources(
            imagery or [],
            dem,
            sources.parse_area(bbox, around, area, margin_m),
            tiles=tiles,
            layer=layer,
            zoom=zoom,
            dem_tiles=dem_tiles,
            attribution=attribution or [],
            cache=tile_cache,
            connections=connections,
            max_tiles=max_tiles,
            estimate=estimate,
            progress=progress,
        )
        assert output  # an estimate has ended the command
        build_pack(
            found.imagery,
            output,
            folder,
            area=found.area,
            attribution=found.attribution,
            dem=found.dem,
            accuracy_m=accuracy_m,
            height_m=height_m,
            progress=progress,
            threads=threads,
            scheduler=scheduler,
        )
        summary = _summarise(output, folder, progress)
    print(_as_text(summary))


@app.command()
def info(pack: PackArgument, as_json: JsonOption = False, models: ModelsOption = None) -> None:
    """Verify every byte of a pack and say what it holds."""
    from ..weights import open_models

    with progress_bars() as progress:
        summary = _summarise(pack, open_models(models), progress)
    print(json.dumps(summary, indent=2) if as_json else _as_text(summary))


app.command()(check)


@app.command()
def upgrade(
    pack: PackArgument,
    detector: DetectorOption = None,
    models: ModelsOption = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Recompute a pack for the present models. It needs only the imagery inside it."""
    from ...maps.build import upgrade_pack
    from ...maps.pack import PackHeader
    from ..weights import open_models

    folder = open_models(models, detector or PackHeader.read(pack).detector)
    with progress_bars() as progress:
        changed = upgrade_pack(
            pack, folder, progress=progress, threads=threads, scheduler=scheduler
        )
    print(f"Upgraded {pack}." if changed else f"{pack} already matches these models.")


def _summarise(
    path: Path, models: "ModelFolder", progress: Callable[[str, int, int], None]
) -> dict[str, Any]:
    from ...maps.levels import lowest_height_m
    from ...maps.pack import MapPack

    with MapPack.open(path) as pack:
        for share in pack.verifying():
            progress("Verifying", int(100 * share), 100)
        manifest, box = pack.manifest, pack.bounds_m
        middle_m = (box.west_m + box.east_m) / 2, (box.south_m + box.north_m) / 2
        lat_deg, lon_deg = pack.frame.to_geodetic(*middle_m)
        summary = {
            "path": str(path),
            "version": manifest.version,
            "size_bytes": path.stat().st_size,
            "centre": {"lat": round(lat_deg, 7), "lon": round(lon_deg, 7)},
            "width_m": box.width_m,
            "height_m": box.height_m,
            "area_km2": pack.area_km2,
            "accuracy_m": manifest.accuracy_m,
            "sources": manifest.sources,
            "source_gsd_m": manifest.source_gsd_m,
            "attribution": manifest.attribution,
            "lowest_height_m": round(lowest_height_m(pack.levels[0].gsd_m)),
            "levels": [
                {"gsd_m": level.gsd_m, "blocks": len(level.keys), "windows": len(level.index)}
                for level in pack.levels
            ],
            "terrain": None,
            "detector": pack.detector,
            "models": manifest.models,
            "models_match": pack.made_with(models),
        }
        if pack.terrain and manifest.terrain:
            summary["terrain"] = {
                "source": manifest.terrain.source,
                "spacing_m": pack.terrain.spacing_m,
                "lowest_m": pack.terrain.range_m[0],
                "highest_m": pack.terrain.range_m[1],
            }
    return summary


def _as_text(summary: dict[str, Any]) -> str:
    names, terrain = summary["sources"], summary["terrain"]
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    levels = ", ".join(str(level["gsd_m"]) for level in summary["levels"])
    match = "match" if summary["models_match"] else "differ: run `pilotage map upgrade`"
    rows = {
        "pack": f"{summary['path']}, {summary['size_bytes'] / 1e6:,.1f} MB, verified",
        "centre": "{lat:.6f}, {lon:.6f}".format_map(summary["centre"]),
        "area": "{area_km2:,.3f} km2 within {width_m:,.0f} x {height_m:,.0f} m".format_map(summary),
        "imagery": f"{names[0]}{others}, {summary['source_gsd_m']:.2f} m/px",
        "credit": "; ".join(summary["attribution"]),
        "accuracy": f"{summary['accuracy_m']:.3g} m, one sigma per axis",
        "levels": f"{levels} m/px, for flight from about {summary['lowest_height_m']:,} m up",
        "terrain": "{source}, {lowest_m:.0f} to {highest_m:.0f} m".format_map(terrain)
        if terrain
        else "none",
        "detector": summary["detector"],
        "models": match,
    }
    return "\n".join(f"{name:<10}{text}" for name, text in rows.items() if text)
