import csv
import logging
from dataclasses import dataclass

import pytest
from pilotage.service.cli.main import app
from typer.testing import CliRunner

from ..localization.conftest import make_site  # noqa: F401 (a fixture)

# Left, right and left again, so that no stretch of it turns like another.
WINDING = [(-110.0, -60.0), (-30.0, -60.0), (-20.0, 20.0), (60.0, 35.0), (40.0, 90.0)]


@dataclass(frozen=True)
class Replayed:
    rows: list
    log: str

    @property
    def errors_m(self):
        return [float(row["error_m"]) for row in self.rows if row["status"] == "fix"]

    @property
    def fix_share(self):
        return len(self.errors_m) / len(self.rows)


@pytest.fixture(scope="session")
def town(make_site):  # noqa: F811
    return make_site(size_m=420)


@pytest.fixture(scope="session")
def gimbal_flight(town):
    """One frame a second, looking straight down."""
    return town.frames(WINDING[:3])


@pytest.fixture(scope="session")
def oblique_flight(town):
    return town.frames([(-120.0, -20.0), (-50.0, -10.0)], plan={"camera_pitch_deg": 35.0})


@pytest.fixture
def pilotage(caplog):
    """Runs a command, and gives what it printed. Bad input is raised."""
    caplog.set_level(logging.INFO, "pilotage")

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def replayed(pilotage, town, tmp_path, caplog):
    def run(flight, *options):
        pilotage("replay", flight, "--map", town.pack.path, "-o", tmp_path / "out", *options)
        rows = csv.DictReader((tmp_path / "out/fixes.csv").read_text().splitlines())
        return Replayed(list(rows), caplog.text)

    return run
