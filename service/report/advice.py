"""What each refusal means, and its cure. A test holds docs/troubleshooting.md to these words."""

from typing import NamedTuple

from ..localization.records import Reason


class Advice(NamedTuple):
    cause: str
    cure: str


ADVICE = {
    Reason.BAD_FRAME: Advice(
        "There is no picture, or it is not of the calibrated size.",
        "Check the camera or the image file, and the width and height in the calibration.",
    ),
    Reason.FROZEN_FRAME: Advice(
        "The picture repeats, or has stopped faster than an aircraft can.",
        "Check the camera and its cable. In a recording, remove repeated frames.",
    ),
    Reason.NO_ATTITUDE: Advice(
        "The camera's roll and pitch are missing or stale.",
        "On the aircraft, run `pilotage doctor`. For a recording, supply the angles.",
    ),
    Reason.NO_HEIGHT: Advice(
        "No usable height has been given yet.",
        "On the aircraft, run `pilotage doctor`. For a recording, supply the height above the "
        "ground. A height above the sea needs a map built with an elevation model.",
    ),
    Reason.TOO_OBLIQUE: Advice(
        "The camera looks too near the horizon.",
        "Keep it within 60 degrees of straight down. Check that a pitch of 0 means straight down.",
    ),
    Reason.TOO_LOW: Advice(
        "The view covers too little ground to match.",
        "This is normal near take-off and landing. Otherwise climb, or use a wider lens or "
        "finer imagery.",
    ),
    Reason.NO_TEXTURE: Advice(
        "The picture is blank: water, cloud, darkness or a covered lens.",
        "Check the lens cap, the focus and the exposure. Plan the route over land.",
    ),
    Reason.NO_LANDMARKS: Advice(
        "Nothing was detected, and only the graph may propose places.",
        "Set the proposer to `auto`, which also searches without landmarks.",
    ),
    Reason.OFF_MAP: Advice(
        "The track has left the map.",
        "Build a map that reaches past the route by the width of the camera's view.",
    ),
    Reason.NO_MATCH: Advice(
        "No place on the map has enough proof.",
        "Check that the map covers the flight, then the field of view, the height and the "
        "heading. Newer imagery and more height both help.",
    ),
    Reason.AMBIGUOUS: Advice(
        "Another place fits nearly as well, as along a road or in an orchard.",
        "Fly on, or climb to see more ground. `pilotage map check` finds such ground beforehand.",
    ),
    Reason.OFF_TRACK: Advice(
        "The map and the track disagree, so neither is taken as a fix.",
        "It settles in a frame or two. If it recurs in turns, calibrate the mount and the "
        "camera's delay.",
    ),
    Reason.UNCERTAIN: Advice(
        "The place was proved, but its sigma is past the limit, or the ground seems to lean.",
        "Check the mount's roll and pitch. Over steep ground, build the map with `--dem`. Raise "
        "`max_sigma_m` only if the autopilot can use a looser position.",
    ),
    Reason.SEARCHING: Advice(
        "A search of the map is under way.",
        "Wait. If it lasts, give a prior, or check the processor's load with `pilotage bench`.",
    ),
}
