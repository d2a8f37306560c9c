import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.service.config import Config
from pilotage.service.config_file import _fields, read_config
from pilotage.service.link.address import Address, parse_address

TEXT = """version = 1
mode = "shadow"
map = "site.pack"

[camera]
source = "clip.mp4"
calibration = "lens/camera.json"

[link]
address = "/dev/ttyTHS1"
"""


def read(folder, text):
    (folder / "pilotage.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(folder / "pilotage.toml")


def test_paths_are_relative_to_the_file(tmp_path):
    config = read(tmp_path, TEXT)
    assert config.map == tmp_path / "site.pack"
    assert config.camera.calibration == tmp_path / "lens/camera.json"
    assert config.camera.source == str(tmp_path / "clip.mp4")
    for source in ("/dev/video2", "rtsp://camera.invalid/main", "csi:0", "gst:v4l2src ! jpegdec"):
        assert read(tmp_path, TEXT.replace("clip.mp4", source)).camera.source == source


def test_a_file_from_notepad_reads_the_same(tmp_path):
    typed = "# Gel\xe4nde\n" + TEXT.replace('"lens/camera.json"', "'lens\\camera.json'")
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        assert read(tmp_path, typed.replace("\n", "\r\n").encode(encoding)) == read(tmp_path, TEXT)


def test_the_live_page_stays_on_loopback_unless_told(tmp_path):
    assert read(tmp_path, TEXT).status.host == "127.0.0.1"
    status = read(tmp_path, TEXT + '[status]\nhost = "::"\nnames = "drone.lan"').status
    assert (status.host, status.names) == ("::", ("drone.lan",))


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    for key, _ in _fields(Config):
        assert re.search(rf"`\[?{key.rpartition('.')[2]}\]?`", manual), key


def test_the_manuals_example_is_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert read(tmp_path, re.search("```toml\n(.*?)```", manual, re.S)[1]).mode == "shadow"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("address", "adress"), "'link.adress'. Did you mean 'address' in [link]?"),
        (TEXT.replace("[camera]", "[Camra]"), "Did you mean the section [camera]?"),
        (TEXT + "threads = 2", "Did you mean the top-level 'threads'?"),
        (TEXT + "delay = 100", "Did you mean 'delay_ms' in [link]?"),
        (TEXT + "[localizer]\nmax_sigma = 9", "Did you mean 'max_sigma_m' in [localizer]?"),
        (TEXT + '[localizer]\nproposer = "QATM"', 'Did you mean "qatm"?'),
        (TEXT + '[mount]\ntype = "gimble"', 'Did you mean "gimbal"?'),
        (TEXT.replace("shadow", "shaddow"), 'Did you mean "shadow"?'),
        (TEXT.replace('mode = "shadow"', ""), 'put mode = "shadow" to publish no position'),
        (TEXT.replace("version = 1", ""), "Put version = 1"),
        (TEXT.replace("version = 1", "version = 2\nnew = 1"), "Upgrade"),
        (TEXT.replace('"shadow"', "shadow"), "line 2"),
        (TEXT.replace('"site.pack"', "3"), "map is 3. It should be a path"),
        (TEXT.replace("clip.mp4", "0"), "/dev/video0"),
        (TEXT.replace("/dev/ttyTHS1", "14550"), "udpin:HOST:PORT"),
        (TEXT.replace("ttyTHS1", "ttyTHS1:57600"), "its speed as baud"),
        (TEXT + "delay_ms = 0.2", "link.delay_ms is 0.2"),
        (TEXT + "[mount]\nroll_deg = nan", "mount.roll_deg is nan"),
        (TEXT + "[prior]\nlat_deg = 47\nlon_deg = 8", "'radius_m' in [prior] is missing"),
        (TEXT + 'output = "GPS_INPUT"', 'Did you mean "gps_input"?'),
        (TEXT + "[launch]\nlat_deg = 47\nlon_deg = 8", "'altitude_m' in [launch] is missing"),
        (TEXT + '[recorder]\nfolder = "f"\nquota = 2', "'quota_gb' in [recorder]?"),
        (TEXT.replace("clip.mp4", "csi:front"), '"csi:0"'),
        ('mount = "fixed"\n' + TEXT, "Put [mount] on a line"),
        (TEXT.replace("map = ", "map =\xa0"), "a no-break space"),
        ("My aircraft\n" + TEXT, "Start a title or a remark with #"),
        (TEXT + "delay_ms = 200,5", "a decimal point"),
        (TEXT + "baud = 115200;", "no semicolon"),
        (TEXT + "[status]\nenabled = False", "in lower case"),
        (TEXT.replace("site.pack", "maps\\site.pack"), "with / in place of"),
        (TEXT.replace("site.pack", "maps\\town.pack"), "a Windows path"),
        (TEXT.replace("site.pack", "C:/maps/site.pack"), "a Windows path"),
        (TEXT + '[status]\nhost = "0.0.0.0:80"', "without a port"),
        pytest.param("#" * 2**21, "over 1 MB", id="huge"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cure(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(tmp_path, text)
    assert "\n" not in str(caught.value)


def test_doctor_and_run_read_the_file_that_init_writes(pilotage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pilotage.service.cli.run.serve", read_config)
    for command in ("doctor", "run"):
        status, _, log = pilotage(command)
        assert status == 2 and "pilotage.toml" in log and "`pilotage init`" in log
    assert [pilotage(command)[0] for command in ("init", "run")] == [0, 0]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["udp", "udpin", "udpout", "tcp"]), st.integers(-9, 70_000))
def test_network_addresses(scheme, port):
    if 0 < port < 65536:
        expected = Address("udpin" if scheme == "udp" else scheme, "127.0.0.1", port)
        assert parse_address(f"{scheme}:127.0.0.1:{port}") == expected
    else:
        with pytest.raises(ValueError, match="HOST:PORT"):
            parse_address(f"{scheme}:127.0.0.1:{port}")
