"""Closed-loop flights of the real daemon with the real flight stacks."""
