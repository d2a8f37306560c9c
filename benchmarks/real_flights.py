"""The real flights, replayed as logged."""

from collections.abc import Iterator

from pilotage.service.flightlog.folder import read_flight
from pilotage.service.flightlog.replay import flight_frames
from pilotage.service.flightlog.score import Outcome, score
from pilotage.service.localization.settings import LocalizerSettings

from .flying import fly
from .report import Figure
from .sites import Workshop

METRES, COUNT = "{:.2f} m", "{:.0f}"


def replayed(
    shop: Workshop, name: str, independent: bool = False, **settings: str
) -> list[Outcome]:
    flight = read_flight(shop.data_dir / "flights" / name)
    chosen = LocalizerSettings.model_validate(settings)
    frames = flight_frames(flight)
    return fly(shop.flight_pack(name), shop.models, frames, flight.camera, independent, chosen)


def arroio(shop: Workshop) -> Iterator[Figure]:
    result = score(replayed(shop, "arroio"))
    yield Figure("arroio: right fixes", result.right_fix_share, least=0.95)
    yield Figure("  right positions after the first fix", result.right_position_share, least=0.99)
    yield Figure("  first fix, frame", result.first_fix_frame, COUNT, most=3)
    yield Figure("  median error", result.median_error_m, METRES)
    yield Figure("  median sigma", result.median_sigma_m, METRES, most=10)
    yield Figure("  wrong", result.wrong, COUNT, most=0)
    for proposer, least in (("auto", 0.9), ("graph", 0.65), ("qatm", 0.5)):
        result = score(replayed(shop, "arroio", independent=True, proposer=proposer))
        name = f"arroio, each frame alone, {proposer}: right fixes"
        yield Figure(name, result.right_fix_share, least=least)
        yield Figure("  wrong", result.wrong, COUNT, most=0)


def ariel(shop: Workshop) -> Iterator[Figure]:
    outcomes = replayed(shop, "ariel")
    rows = read_flight(shop.data_dir / "flights/ariel").rows
    high = [
        outcome
        for outcome, row in zip(outcomes, rows, strict=True)
        if row.height and row.height.metres > 40
    ]
    result = score(high)
    yield Figure("ariel, above 40 m: right fixes", result.right_fix_share, least=0.9)
    yield Figure("  median error", result.median_error_m, METRES, most=10)
    yield Figure("  median sigma", result.median_sigma_m, METRES, most=10)
    yield Figure("  wrong, at any height", score(outcomes).wrong, COUNT, most=0)


def surveyed(shop: Workshop) -> Iterator[Figure]:
    for name, most_m in (("baviaanskloof", 35), ("ortholoc", 2)):
        outcomes = replayed(shop, name)
        result = score(outcomes)
        errors_m = [outcome.error_m for outcome in outcomes if outcome.error_m is not None]
        yield Figure(f"{name}: fixes", result.fixes, COUNT, least=len(outcomes))
        yield Figure("  worst error", max(errors_m, default=None), METRES, most=most_m)
        yield Figure("  median sigma", result.median_sigma_m, METRES, most=10)
