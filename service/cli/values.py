"""Numbers, sizes and positions typed on the command line."""

import math
import re
from typing import Any

import typer

from ...engines.errors import InputError


def number_option(name: str, least: float, most: float, explanation: str) -> Any:
    """In older versions of Typer, a range by itself lets `nan` through."""

    def refuse_nan(value: float | None) -> float | None:
        if value is not None and math.isnan(value):
            raise typer.BadParameter(f"give a number from {least:g} to {most:g}.")
        return value

    return typer.Option(name, min=least, max=most, callback=refuse_nan, help=explanation)


def parse_size(text: str, least_px: int, most_px: int) -> tuple[int, int]:
    """The width and height of `--size`."""
    sides = re.fullmatch(r"(\d{1,5}) ?x ?(\d{1,5})", text.strip().lower())
    if not sides or not all(least_px <= int(side) <= most_px for side in sides.groups()):
        raise InputError(
            f"--size {text!r} cannot be used. Write a width and a height from {least_px} to "
            f"{most_px}, as in --size 1280x720."
        )
    return int(sides[1]), int(sides[2])


def parse_position(option: str, text: str, example: str) -> list[float]:
    """Latitude, longitude, and a radius after them if the example has one."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not (
        len(numbers) == len(example.split(","))
        and abs(numbers[0]) <= 90
        and abs(numbers[1]) <= 180
        and all(0 < length_m < math.inf for length_m in numbers[2:])
    ):
        then = "" if example.count(",") == 1 else "then a radius in metres, "
        raise InputError(
            f"{option} {text!r} is not a position. Write decimal degrees, latitude first, "
            f"{then}as in {option} {example}."
        )
    return numbers
