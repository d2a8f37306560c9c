"""Runs every check. One that fails stops only those that need its result."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...engines.errors import InputError
from ..atlas import read_headers
from ..config import Config
from ..link.probe import probe
from ..localization.records import Place
from ..weights import open_models
from .autopilot import check_autopilot
from .camera import check_camera
from .coverage import check_map
from .engines import check_engines
from .finding import Finding, Grade
from .machine import check_disk, check_page, check_power, check_sandbox


def examine(config: Config, config_path: Path, timeout_s: float) -> Iterator[Finding]:
    """`timeout_s` is how long the camera and the autopilot each get to answer."""
    yield from check_camera(config, timeout_s)
    gnss: Place | None = None
    try:
        findings = probe(config, timeout_s=timeout_s)
    except InputError as error:
        yield Finding(Grade.FAILURE, "link", str(error))
    else:
        gnss = findings.gnss
        yield from check_autopilot(config, findings)
    try:
        models = open_models(config.models)
    except (InputError, OSError) as error:
        yield Finding(Grade.FAILURE, "engines", str(error))
        yield Finding(Grade.SKIPPED, "map", "It needs the models.")
    else:
        yield from check_map(config, models, gnss)
        with suppress(InputError, OSError):  # which has just been reported
            models = read_headers(config.map, models)[0].require_models(models)
        yield from check_engines(models)
    yield check_page(config.status)
    yield check_disk(config.recorder)
    yield from check_sandbox(config, config_path)
    yield check_power()
