"""`pilotage doctor`"""

import json
import logging
from dataclasses import asdict
from typing import Annotated

import typer

from .init import CONFIG_PATH, ConfigOption
from .options import JsonOption
from .values import number_option


def doctor(
    config: ConfigOption = CONFIG_PATH,
    timeout_s: Annotated[
        float, number_option("--timeout", 0.1, 600, "Seconds to wait for each device.")
    ] = 10,
    as_json: JsonOption = False,
) -> None:
    """Check the camera, autopilot, map and computer. It says how to mend each fault."""
    from ..config_file import read_config

    settings = read_config(config)

    from ..doctor.examination import examine
    from ..doctor.finding import Grade

    # The findings say all that these would. A back end's warnings stay, since they give reasons.
    logging.getLogger("pilotage.service").setLevel(logging.ERROR)
    logging.getLogger("pilotage.engines").setLevel(logging.WARNING)
    findings = []
    for finding in examine(settings, config, timeout_s):
        findings.append(finding)
        if not as_json:
            print(finding, flush=True)
    grades = [finding.grade for finding in findings]
    if as_json:
        rows = [asdict(one) | {"grade": one.grade.name.lower()} for one in findings]
        print(json.dumps(rows, indent=2))
    else:
        print(
            f"\nFailures: {grades.count(Grade.FAILURE)}. Warnings: {grades.count(Grade.WARNING)}."
        )
    if Grade.FAILURE in grades:
        raise typer.Exit(1)
