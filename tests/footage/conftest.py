import csv
from dataclasses import dataclass

import pytest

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
def replayed(pilotage, town, tmp_path):
    def run(flight, *options):
        output = tmp_path / "out"
        status, _, log = pilotage("replay", flight, "--map", town.pack.path, "-o", output, *options)
        assert status == (0 if output.exists() else 2), log
        lines = (output / "fixes.csv").read_text().splitlines() if status == 0 else []
        return Replayed(list(csv.DictReader(lines)), log)

    return run
