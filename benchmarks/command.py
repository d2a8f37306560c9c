"""The options that the benchmark commands share."""

import argparse
import os
from pathlib import Path

from pilotage.service.weights import open_models

from .sites import Workshop


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    data = os.environ.get("PILOTAGE_DATA")
    parser.add_argument(
        "--data", type=Path, default=data, required=not data, help="default: $PILOTAGE_DATA"
    )
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="keeps packs")
    parser.add_argument("--models", type=Path, help="default: the shipped models")
    return parser


def workshop_for(options: argparse.Namespace) -> Workshop:
    return Workshop(options.data, options.work, open_models(options.models))
