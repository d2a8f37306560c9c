import logging
import os
import sys
from pathlib import Path

import PIL.Image
import pytest
from pilotage.service.cli.main import main

_PILLOWS_OPEN = PIL.Image.open


@pytest.fixture(autouse=True)
def unpatched_pillow():
    """Importing Ultralytics replaces it. The commands that read photos never import Ultralytics."""
    PIL.Image.open = _PILLOWS_OPEN


@pytest.fixture(scope="session")
def data_dir():
    """The development data, which is other people's and so not in the repository."""
    setting = os.environ.get("PILOTAGE_DATA")
    if not setting:
        pytest.skip("set PILOTAGE_DATA to the development data to run this test")
    return Path(setting)


@pytest.fixture
def pilotage(monkeypatch, capsys):
    """Runs the command line here, and gives its status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pilotage", *map(str, arguments)])
        monkeypatch.setattr(logging.root, "handlers", [])
        monkeypatch.setattr(logging.getLogger("pilotage.engines.backend"), "filters", [])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    yield run
    logging.getLogger("pilotage").setLevel(logging.NOTSET)
