"""Localization, the autopilot link, cameras, flight logs, the daemon and its commands."""
