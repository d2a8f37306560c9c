"""The computer itself: its disk, its ports, its power mode, and the service's sandbox."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...engines.backend import is_jetson
from ..config import Config, RecorderSettings, StatusSettings
from ..recorder.shelf import RESERVE_BYTES, recordings
from ..status.server import listen
from .finding import Finding, Grade

POWER_MODES = Path("/etc/nvpmodel.conf")
# As in deploy/pilotage.service.
SERVICE_CONFIG = Path("/etc/pilotage/pilotage.toml")
SERVICE_FOLDER = Path("/var/lib/pilotage")
_HIDDEN_FOLDERS = ("/home", "/root", "/run/user")

_NVPMODEL = "/usr/sbin/nvpmodel"  # not on an ordinary user's PATH everywhere


def check_disk(settings: RecorderSettings | None) -> Finding:
    if settings is None:
        return Finding(Grade.WARNING, "disk", "Nothing is recorded. Add a [recorder] section.")
    folder = settings.folder
    try:
        there = next(path for path in (folder, *folder.parents) if path.exists())
        if not (there.is_dir() and os.access(there, os.W_OK | os.X_OK)):
            raise PermissionError(0, "this user cannot write there")
        used_bytes = sum(recordings(folder).values()) if there == folder else 0
        spare_bytes = shutil.disk_usage(there).free - RESERVE_BYTES
    except OSError as error:
        cure = "Change its owner, or recorder.folder."
        return Finding(Grade.FAILURE, "disk", f"{folder}: {error.strerror}. {cure}")
    text = (
        f"{folder} holds {used_bytes / 1e9:.1f} of {settings.quota_gb:g} GB, and the disk has "
        f"{max(spare_bytes, 0) / 1e9:.1f} GB to spare."
    )
    if spare_bytes <= 0:
        return Finding(Grade.FAILURE, "disk", f"{text} Nothing can be recorded: free some space.")
    if used_bytes + spare_bytes < settings.quota_bytes:
        cure = "Recording will stop short of the quota: lower recorder.quota_gb, or free space."
        return Finding(Grade.WARNING, "disk", f"{text} {cure}")
    return Finding(Grade.OK, "disk", text)


def check_page(settings: StatusSettings) -> Finding:
    if not settings.enabled:
        return Finding(Grade.SKIPPED, "page", "The live page is turned off.")
    where = f"port {settings.port} of {settings.host}"
    try:
        listen(settings.host, settings.port).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        cure = "Stop the service if it is running, or change status.host or status.port."
        return Finding(Grade.WARNING, "page", f"Cannot open {where}: {reason}. {cure}")
    return Finding(Grade.OK, "page", f"It can open {where}.")


def check_sandbox(config: Config, config_path: Path) -> Iterator[Finding]:
    """What works from a shell and would still fail under systemd."""
    if config_path.resolve() != SERVICE_CONFIG.resolve():
        return
    if os.geteuid() == 0:
        text = "Root can open what the service cannot. Run this with `sudo -u pilotage`."
        yield Finding(Grade.WARNING, "service", text)
    inputs = config.map, config.models, config.camera.calibration, config.link.signing_key_file
    for path in filter(None, inputs):
        if any(map(path.resolve().is_relative_to, _HIDDEN_FOLDERS)):
            text = f"The service cannot see home folders. Move {path} to {SERVICE_FOLDER}."
            yield Finding(Grade.FAILURE, "service", text)
    folder = config.recorder.folder.resolve() if config.recorder else SERVICE_FOLDER.resolve()
    if not folder.is_relative_to(SERVICE_FOLDER.resolve()):
        text = (
            f"The service writes only in {SERVICE_FOLDER}, unless `sudo systemctl edit pilotage` "
            f"has added ReadWritePaths={folder}."
        )
        yield Finding(Grade.WARNING, "service", text)


def power_mode() -> str | None:
    try:
        answer = subprocess.run([_NVPMODEL, "-q"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    mode = re.search(r"Power Mode: *(\S+)", answer.stdout)
    return mode[1] if mode else None


def check_power() -> Finding:
    if not is_jetson():
        return Finding(Grade.SKIPPED, "power", "This is not a Jetson.")
    mode, table = power_mode(), ""
    with suppress(OSError):
        table = POWER_MODES.read_text(errors="replace")
    # The numbers differ from board to board, so the names decide.
    numbers = {
        name: number
        for number, name in re.findall(r"^< *POWER_MODEL +ID=(\d+) +NAME=([^\s>]+)", table, re.M)
    }
    if not mode or not numbers:
        text = "The mode cannot be read here. Check it with `sudo nvpmodel -q` on the host."
        return Finding(Grade.WARNING, "power", text)
    best = max(numbers, key=_watts)
    if _watts(mode) < _watts(best):
        cure = (
            f"If the supply and the cooling allow {best}, run `sudo nvpmodel -m {numbers[best]}`."
        )
        return Finding(Grade.WARNING, "power", f"{mode} holds the board back. {cure}")
    return Finding(Grade.OK, "power", f"{mode}.")


def _watts(mode: str) -> float:
    limit = re.search(r"(\d+)W", mode)
    return math.inf if "MAXN" in mode else float(limit[1]) if limit else 0.0
