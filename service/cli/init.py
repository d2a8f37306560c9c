"""`pilotage init`: a configuration whose keys and defaults come from the model that reads it."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from ...engines.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

CONFIG_PATH = Path("pilotage.toml")
ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", metavar="FILE", help="The TOML configuration.")
]

_HEADING = (
    "Pilotage's configuration. Relative paths start from this file's folder. A setting that is "
    "commented out shows its default, or an example. Check any change with `pilotage doctor`."
)
NOTES = {
    "version": "Of this file's format.",
    "mode": '"shadow" only records and compares: fly it first. "feed" also sends the position. '
    '"failover" also switches ArduPilot to it when GNSS fails.',
    "map": "A pack from `pilotage map build`, or a folder of them.",
    "models": "A model folder to use instead of the shipped one.",
    "threads": "CPU threads for each network.",
    "camera.source": '"/dev/video0", "csi:0", "y16:/dev/video0" for 16 bit thermal, '
    '"rtsp://HOST/PATH", "gst:PIPELINE" or a video file.',
    "camera.calibration": "From `pilotage calibrate lens`. It also sets the picture's size.",
    "camera.delay_ms": "From the exposure to the frame's stamp; see `pilotage calibrate mount`.",
    "camera.max_rate_hz": "Further frames are skipped.",
    "mount": "With all angles zero, the camera looks straight down with the nose at the top of the "
    "picture. `pilotage calibrate mount` measures them.",
    "mount.type": '"fixed", or "gimbal" if its angles come over MAVLink.',
    "mount.roll_deg": "Tilts the view toward the picture's left.",
    "mount.pitch_deg": "Tilts the view toward the picture's top.",
    "mount.yaw_deg": "Turns the picture's top from the nose toward the right wing.",
    "link.address": 'A serial device, "udpin:HOST:PORT", "udpout:HOST:PORT" or "tcp:HOST:PORT".',
    "link.baud": "Of a serial device.",
    "link.system_id": "Set it if the link carries more than one aircraft.",
    "link.delay_ms": "The age of every position sent. The autopilot's delay parameter must agree.",
    "link.output": '"auto", "odometry", "global_position_sensor" or "gps_input".',
    "link.signing_key_file": "Holds the MAVLink signing passphrase, or 64 hexadecimal digits.",
    "localizer.proposer": 'What looks for the place when lost: "auto", "graph" or "qatm".',
    "localizer.max_sigma_m": "No position is claimed past this sigma.",
    "localizer.max_gnss_offset_m": "The largest difference from GNSS that is put down to the map.",
    "localizer.mount_sigma_deg": "How well the mount's roll and pitch are known.",
    "localizer.attitude_sigma_deg": "How far the reported roll and pitch wander from the truth.",
    "localizer.cross_check_s": "How often a healthy track is checked against the whole map.",
    "failover": 'Used when mode is "failover".',
    "failover.on_disagreement": 'When GNSS claims a fix but disagrees: "alarm" or "switch".',
    "failover.return_after_s": "How long GNSS must agree before it is used again.",
    "launch": "Only for a start without GNSS: where the aircraft stands. It is believed.",
    "launch.altitude_m": "Of the ground, above the sea.",
    "launch.sigma_m": "How well the place is known.",
    "prior": "Where to look first. A wrong prior costs time, never a wrong fix.",
    "recorder": "Remove this section to record nothing.",
    "recorder.folder": "Each flight gets a folder of its own in here.",
    "recorder.quota_gb": "The oldest recordings are deleted to stay within it.",
    "status": "The live page, with health and metrics.",
    "status.host": '"0.0.0.0" opens it to a phone, and to all on the network: it has no password.',
    "status.names": "Host names that it answers to, besides addresses and this machine's own.",
}
_EXAMPLES = {
    "models": "models",
    "link.system_id": 1,
    "link.signing_key_file": "signing.key",
    "launch.lat_deg": 47.397742,
    "launch.lon_deg": 8.545594,
    "launch.altitude_m": 488,
    "prior.lat_deg": 47.397742,
    "prior.lon_deg": 8.545594,
    "prior.radius_m": 500,
}


def init(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A new file.")
    ] = CONFIG_PATH,
    source: Annotated[
        str, typer.Option("--source", metavar="SOURCE", help="The camera.")
    ] = "/dev/video0",
    link: Annotated[str, typer.Option(metavar="ADDRESS", help="The autopilot.")] = "/dev/ttyTHS1",
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Holds the map, lens and flights; else beside the file."),
    ] = None,
) -> None:
    """Write a commented configuration, in shadow mode."""
    from ..cameras.naming import Kind, parse_source
    from ..config import FORMAT_VERSION, Config
    from ..link.address import parse_address

    try:
        option = "--source"
        if parse_source(source).kind is Kind.FILE:
            source = str(Path(source).absolute())
        option = "--link"
        parse_address(link)
    except ValueError as error:
        raise InputError(f"{option} cannot be used. {error}.") from None
    folder = data.absolute() if data else Path()
    values = {
        "version": FORMAT_VERSION,
        "mode": "shadow",
        "map": str(folder / "site.pack"),
        "camera.source": source,
        "camera.calibration": str(folder / "camera.json"),
        "link.address": link,
        "recorder.folder": str(folder / "flights"),
    }
    text = "\n".join([*_comment(_HEADING), "", *_lines(Config, "", values)]) + "\n"
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        with output.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{output} already exists. Edit it, or name another with -o.") from None
    print(f"Wrote {output}. Edit it, then run `pilotage doctor --config {output}`.")


def _lines(model: "type[BaseModel]", prefix: str, values: Mapping[str, object]) -> Iterator[str]:
    from pydantic import BaseModel

    sections = []
    for name, field in model.model_fields.items():
        key, kinds = prefix + name, (field.annotation, *get_args(field.annotation))
        if inner := [kind for kind in kinds if type(kind) is type(BaseModel)]:
            is_off = field.default is None and not any(k.startswith(f"{key}.") for k in values)
            sections += ["", *_comment(NOTES.get(key, "")), f"{'#' * is_off}[{key}]"]
            sections += _lines(inner[0], f"{key}.", values)
        else:
            # JSON spells these numbers and strings as TOML does.
            value = values.get(key, _EXAMPLES.get(key, field.default))
            yield from _comment(NOTES.get(key, ""))
            yield f"{'#' * (key not in values)}{name} = {json.dumps(value, ensure_ascii=False)}"
    yield from sections


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, 98)]
