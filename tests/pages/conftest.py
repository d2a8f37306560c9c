"""One small map and one browser for the report and the live page."""

import os
import shutil

import pytest
from pilotage.maps.build import build_pack
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import World, write_geotiff
from pilotage.service.weights import open_models

# The second half keeps it off the network.
FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", "--disable-quic"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="session")
def markup():
    """User text that would show as an element, or run, if it were ever taken for HTML."""
    return "<img id=injected src=x onerror=alert(1)>&amp;\"'{{ 7*7 }}"


@pytest.fixture(scope="session")
def pack(tmp_path_factory, markup):
    folder = tmp_path_factory.mktemp("site")
    imagery, path = write_geotiff(World(1), folder / "map.tif", 360), folder / f"{markup}.pack"
    build_pack([imagery], path, open_models(None), attribution=[f"© {markup}"], threads=1)
    with MapPack.open(path) as opened:
        yield opened


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width_px=1280):
        self.driver.get("about:blank")
        self.driver.get_log("browser")  # which empties it
        self.resize(width_px)
        self.driver.get(url)

    def resize(self, width_px):
        screen = {"width": width_px, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def ask(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def text(self, selector="body"):
        return self.ask(f"document.querySelector('{selector}').innerText").replace("\xa0", " ")

    def assert_sound(self):
        """No error, no broken picture, no injected element, and no sideways scrolling."""
        assert [line for line in self.driver.get_log("browser") if line["level"] == "SEVERE"] == []
        assert self.ask(
            "[...document.images].every(i => i.hidden || !i.complete || i.naturalWidth)"
        )
        assert self.ask("document.getElementById('injected')") is None
        for width_px in (320, 1280):
            self.resize(width_px)
            assert self.ask("document.documentElement.scrollWidth") <= width_px


@pytest.fixture(scope="session")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("install chromium and chromium-driver to run this test")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (*FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):  # root has no sandbox
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield Browser(opened)
