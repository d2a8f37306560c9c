import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The development data, which is other people's and so not in the repository."""
    setting = os.environ.get("PILOTAGE_DATA")
    if not setting:
        pytest.skip("set PILOTAGE_DATA to the development data to run this test")
    return Path(setting)
