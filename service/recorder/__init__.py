"""The flight recorder: what the camera saw, what the autopilot said and what was concluded."""

from .recorder import Recorder

__all__ = ["Recorder"]
