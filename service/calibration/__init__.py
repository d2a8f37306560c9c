"""Measuring the lens from a printed board, and the mount and the delay from a flight."""
