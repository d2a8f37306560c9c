"""`pilotage map`: build, inspect and upgrade map packs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import JsonOption, ModelsOption, progress_bars

if TYPE_CHECKING:
    from ...engines.model_folder import ModelFolder

app = typer.Typer(no_args_is_help=True, help="Build, inspect and upgrade map packs.")

PackArgument = Annotated[Path, typer.Argument(metavar="PACK", help="A map pack.")]


@app.command()
def build(
    imagery: Annotated[
        list[Path],
        typer.Argument(metavar="IMAGERY...", help="Georeferenced images, such as GeoTIFFs."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PACK", help="The file to write.")
    ],
    dem: Annotated[
        Path | None, typer.Option(metavar="RASTER", help="An elevation model of the area.")
    ] = None,
    accuracy_m: Annotated[
        float, typer.Option(help="The imagery's georeferencing error, one sigma per axis.")
    ] = 3.0,
    models: ModelsOption = None,
) -> None:
    """Turn georeferenced imagery into a map pack."""
    from ...maps.build import build_pack
    from ..weights import open_models

    folder = open_models(models)
    with progress_bars() as progress:
        build_pack(imagery, output, folder, dem=dem, accuracy_m=accuracy_m, progress=progress)
    print(_as_text(_summarise(output, folder)))


@app.command()
def info(pack: PackArgument, as_json: JsonOption = False, models: ModelsOption = None) -> None:
    """Verify a pack and say what it holds."""
    from ..weights import open_models

    summary = _summarise(pack, open_models(models))
    print(json.dumps(summary, indent=2) if as_json else _as_text(summary))


@app.command()
def upgrade(pack: PackArgument, models: ModelsOption = None) -> None:
    """Recompute a pack for the present models, from the imagery inside it."""
    from ...maps.build import upgrade_pack
    from ..weights import open_models

    with progress_bars() as progress:
        changed = upgrade_pack(pack, open_models(models), progress=progress)
    print(f"Upgraded {pack}." if changed else f"{pack} already matches these models.")


def _summarise(path: Path, models: "ModelFolder") -> dict[str, Any]:
    from ...maps.pack import MapPack

    with MapPack.open(path) as pack:
        manifest, box = pack.manifest, pack.bounds_m
        summary = {
            "path": str(path),
            "version": manifest.version,
            "size_bytes": path.stat().st_size,
            "centre": {"lat": manifest.origin_lat_deg, "lon": manifest.origin_lon_deg},
            "width_m": box.width_m,
            "height_m": box.height_m,
            "area_km2": manifest.levels[0].area_km2,
            "accuracy_m": manifest.accuracy_m,
            "sources": manifest.sources,
            "source_gsd_m": manifest.source_gsd_m,
            "levels": [
                {"gsd_m": level.gsd_m, "blocks": len(level.keys), "windows": len(level.index)}
                for level in pack.levels
            ],
            "terrain": None,
            "models": manifest.models,
            "models_match": pack.made_with(models),
        }
        if pack.terrain and manifest.terrain:
            summary["terrain"] = {
                "source": manifest.terrain.source,
                "spacing_m": pack.terrain.spacing_m,
                "lowest_m": float(pack.terrain.samples_m.min()),
                "highest_m": float(pack.terrain.samples_m.max()),
            }
    return summary


def _as_text(summary: dict[str, Any]) -> str:
    sources, terrain = summary["sources"], summary["terrain"]
    others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    rows = {
        "pack": f"{summary['path']}, {summary['size_bytes'] / 1e6:.1f} MB, verified",
        "centre": "{lat:.6f}, {lon:.6f}".format_map(summary["centre"]),
        "area": "{area_km2:,.3f} km2 within {width_m:,.0f} x {height_m:,.0f} m".format_map(summary),
        "imagery": f"{sources[0]}{others}, {summary['source_gsd_m']:.2f} m/px",
        "accuracy": f"{summary['accuracy_m']:.3g} m, one sigma per axis",
        "levels": ", ".join(str(level["gsd_m"]) for level in summary["levels"]) + " m/px",
        "terrain": "{source}, {lowest_m:.0f} to {highest_m:.0f} m".format_map(terrain)
        if terrain
        else "none",
        "models": "match" if summary["models_match"] else "differ: run `pilotage map upgrade`",
    }
    return "\n".join(f"{name:<10}{text}" for name, text in rows.items())
